"""The jobs: from an input to the folder of an audit, and from such folders to new answers."""
