# Starts at scale.value, and stays between scale.low and scale.high.
policy: learned
