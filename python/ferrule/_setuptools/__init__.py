"""What builds a package. It is imported only for that, since setuptools is slow to import."""
