# Omniglot's background alphabets (Lake, Salakhutdinov and Tenenbaum 2015), split by drawer.
# One-shot runs in a folder `runs` or `all_runs` beside them become an extra test set.
name: omniglot
source: omniglot
encoder: convnet
augment: crop
image_size: 28
class_depth: 2
group_pattern: '_(\d+)\.png$'
