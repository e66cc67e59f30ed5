"""Who is calling, and what they may do. Whatever is not opened on purpose stays closed."""
