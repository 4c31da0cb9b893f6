"""From a name, a file or a torch module to a potential that is ready to run."""
