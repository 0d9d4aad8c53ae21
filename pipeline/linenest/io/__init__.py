"""Reading cubes, masks, fields, spectra and catalogues; the HDF5 result file."""
