"""A model for web pages. `library/` becomes rnnlm.mjs, and `page/` becomes index.html."""
