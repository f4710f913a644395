"""What `import corpusmill` offers to notebooks and programs."""
