# A frozen sentence-transformers model: its name on the hub, or its folder.
kind: text
name: sentence-transformers/all-MiniLM-L6-v2
frozen: true
centre: false
