"""What the readers in ``data.formats`` share: tables, containers, side files, and writing the store."""
