"""The detour through the concepts: fitting it, correcting it and explaining with it."""
