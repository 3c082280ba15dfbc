"""What a model is run on, as users have it: pictures, texts and files of texts."""
