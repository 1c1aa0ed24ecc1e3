"""What builds a package. Each module is imported only when needed, since setuptools is slow."""
