"""The review and teaching pages: how long a person waits, and what teaching gains."""
