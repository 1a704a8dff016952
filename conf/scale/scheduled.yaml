# Grows geometrically from scale.start to scale.value over the run.
policy: scheduled
