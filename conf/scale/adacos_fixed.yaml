# √2·ln(C − 1), for C classes (Zhang et al. 2019).
policy: adacos_fixed
