"""A line on each technical word that the top of the page uses."""

_WORDS = {
    "RMSE": "is the typical size of an error, in the response's units; large errors count extra.",
    "log loss": (
        "scores predicted probabilities. Lower is better: 0 is perfect, and tossing a coin between "
        "two classes scores 0.69."
    ),
    "deviance": "is the model's misfit, measured to suit its family. Lower is better.",
    "pinball loss": "is a quantile's average error; misses on its rare side weigh more.",
    "bisquare loss": "is like the squared error, but no row can add more than a fixed amount.",
    "ROC AUC": "is the chance that a row of a class is ranked above a row that is not.",
    "nested validation": (
        "repeats the whole search on part of the rows and scores its winner on the rest, so a "
        "lucky candidate cannot flatter the figure."
    ),
}


def glossary(text: str) -> list[tuple[str, str]]:
    """Each word that the text holds, and the rest of its sentence."""
    return [(word[0].upper() + word[1:], line) for word, line in _WORDS.items() if word in text]
