"""What all results share: their file, its upgrade from earlier releases, and a base class."""
