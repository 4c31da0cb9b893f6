"""Forward hooks that rescale the weights of e3nn's layers until every one of them matters."""


def size_of(features):
    return float(features.detach().square().mean().sqrt()) or 1.0


def even_out_radial_network(network, inputs, _output):
    """Give each layer's outputs a size of 1."""
    (hidden,) = inputs
    for layer in network:
        layer.weight.data /= size_of(hidden @ layer.weight) / layer.h_in**0.5
        hidden = layer(hidden)
    return hidden


def even_out_linear_map(linear, inputs, output):
    """Give each output feature a size of about 1. High degrees would otherwise fade from layer to layer."""
    features = linear.irreps_out.slices()
    for index, instruction in enumerate(linear.instructions):
        if instruction.i_in >= 0:  # not a bias
            weights = linear.weight_view_for_instruction(index, linear.weight.data)
            weights /= size_of(output[:, features[instruction.i_out]])
    return linear.forward(*inputs)
