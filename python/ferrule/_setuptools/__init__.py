"""The modules that import setuptools, which is slow. They are imported only to build a package."""
