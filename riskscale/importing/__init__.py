"""What the readers in ``formats`` share: opening files, finding ids, and writing the store. Start at ``importer``."""
