"""The arrays of HDF5 and Zarr, which `from_arrays` leaves in their files."""
