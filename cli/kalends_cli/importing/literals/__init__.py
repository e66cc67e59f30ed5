"""How dates and numbers are written in files, and how such text is recognised and read."""
