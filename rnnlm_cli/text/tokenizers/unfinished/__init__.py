"""The tokens of a text that may go on. Nothing here knows a model.

More text can change the last tokens of a text: "un" is one token, but "under" may be another. So
an unfinished text is split into its *final* tokens, which no later text changes, and its *open
end*. Each module serves one way in which a text arrives:

- `prompts`: all at once, as the prompt that a model is to continue.
- `words`: a word at a time, from someone else's decoder.
- `letters`: a letter at a time, from a speech recogniser. It builds on `words`.
- `cuts`: a key at a time. It finds where a long text can be cut and tokenized in two parts.
"""
