// Prints the memory that the control groups below a made-up root leave.
#include <iostream>

#include "support/host_memory.hpp"

int main(int, char** arguments) { std::cout << freshet::room_in_control_groups(arguments[1]); }
