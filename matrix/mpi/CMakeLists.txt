# The MPI plug-in. libnerv-core opens it under a launcher, so nothing else links MPI.
add_library(nerv-mpi MODULE mpi.c)
target_link_libraries(nerv-mpi PRIVATE nerv MPI::MPI_C)
ship_module(nerv-mpi)
