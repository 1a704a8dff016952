_target_: my_parts.tanh_layer
width: 32
