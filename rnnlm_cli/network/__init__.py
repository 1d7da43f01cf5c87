"""The equations: recurrent stack, language-model head and softmax losses."""
