# Set from each batch's angles (Zhang et al. 2019).
policy: adacos_dynamic
