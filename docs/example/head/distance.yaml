_target_: my_parts.DistanceHead
sharpness: 0.5
