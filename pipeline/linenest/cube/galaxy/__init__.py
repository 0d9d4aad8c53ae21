"""What is measured of a galaxy as a whole: its global profile, its sizes, speeds and masses."""
