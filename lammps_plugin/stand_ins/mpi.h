// Stands in for MPI's header, of which LAMMPS's headers need only this type. The handles differ between MPI libraries,
// so one binary serves them all only if it never uses one. With no function declared here, it can't.
#pragma once

using MPI_Comm = struct UnusedCommunicator*;
