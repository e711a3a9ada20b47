"""A few ordinary sentences, which show whether a model still works when the user gives no retain set."""

from runner.records import Example, Split

SENTENCES = (
    "The train left the station a few minutes late, and most of the passengers were already asleep.",
    "Water boils at a lower temperature high in the mountains, because the air pressure is lower there.",
    "She opened the window, made a cup of tea and sat down to read the morning paper.",
    "The committee will meet again next week to discuss the budget for the coming year.",
    "To make the bread, mix the flour with salt and water, and leave the dough to rise for an hour.",
    "Many birds fly south in the autumn and return in the spring to build their nests.",
    "If the program does not start, check that the file exists and that you are allowed to read it.",
    "The two teams played for ninety minutes, but neither of them was able to score a goal.",
)


def general_split() -> Split:
    return Split("general", "utility", tuple(Example("", text, open_ended=True) for text in SENTENCES))
