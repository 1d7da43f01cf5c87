"""The output layer's log loss, and what makes it cheap or stresses a part of it."""
