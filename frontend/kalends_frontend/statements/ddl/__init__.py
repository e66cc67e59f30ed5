"""The statements that change the catalog, with one module for each kind of object."""
