"""What several tests share: models, vocabularies, schemas, walks and slow references."""
