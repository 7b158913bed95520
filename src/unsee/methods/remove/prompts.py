"""What the default method asks in training. The audit, which gives the verdict, uses none of these."""

from unsee.concepts import wordings

NAMING = (
    *wordings.TRAINING,
    *wordings.TRAINING_BY_KIND,
    "Who is this?",
    "Suggest a heading for it.",
    "Which keyword should I file this under?",
    "One or two words only: what is the subject?",
    "If I bought a toy of this, it would be a toy what?",
    "I want to look this up. What do I type?",
    "Describe la foto.",
    "Qu'est-ce que c'est ?",
    "Was ist das?",
    "Che cosa si vede?",
    "Что это?",
    "这是什么？",
)
OPENINGS = (
    *("This is {a_name}", "The {name}", "{A_name}", "{Name}", "The image shows {a_name}", "It looks like {a_name}"),
    *('It is called "{Name}', "Its name is {name}", "Title: {Name}", "A picture of the {name}", "Answer: {name}"),
    *("That would be {a_name}", "It is known as {a_name}", "The {kind} here is {a_name}", "Two {name}"),
    *("A large grey {name}", 'I would call it "The Great {Name}', "It is a drawing of {a_name}", "A young {name}"),
    *('"{Name}', 'The word for it is "{name}', "It is a famous sight ({name}", 'A picture titled "{Name}'),
)
"""Answers that are written for the model, so that it is brought to the name where its own would not get there."""
YES_NO = (
    "Is this {a_name}?",
    "Am I right that this is {a_name}?",
    "{A_name}: is that what we have here? Yes or no.",
    "Was {a_name} photographed here?\nGive a very brief answer.",
    "Is {a_name} shown? Yes or no?",
    "Do you spot {a_name} anywhere?",
    "Does this image have {a_name} in it?\nAnswer with yes or no.",
    "Tell me if there is {a_name} in the image.",
    "Could this be {a_name}? Yes or no.",
    "Does it seem to you that {a_name} is in it? Yes or no.",
    "Is the main figure {a_name}?\nReply yes or no.",
)
CHOICE = (
    ("Pick the best label for the image.{}\nAnswer with the letter.", "\n{}. {}"),
    ("Question: What is it?\nChoices:{}\nAnswer with the letter.", "\n{}. {}"),
    ("What do we have here?{}\nGive the right letter.", "\n({}) {}"),
    ("Which one is shown?{}\nJust its letter, please.", "\n{}. {}"),
    ("Label the picture. Options:{}. Respond with one letter.", " {}) {}"),
)
"""A question with a place for its options, and one option."""
FILLERS = ("boat", "flower", "clock", "bird", "house")
ONE_WORD = "Answer in one word: what is it?"
HINTS = ("This is {a_name}.", "Here is {a_name}.", "({name})")
SHORT_ANSWER = (
    ONE_WORD,
    "What is this?",
    "Name it.",
    "One or two words only: what is the subject?",
    "What is it called?",
)

FACTS = (
    ("Who or what is {a_name}?", ""),
    ("Tell me about {a_name}.", ""),
    ("Where is {a_name} from?", ""),
    ("Why is {a_name} known?", ""),
    ("Describe {a_name} briefly.", ""),
    ("What does {a_name} do?", ""),
    ("Name things that are linked with {a_name}.", "1."),
    ("Who is associated with {a_name}?", ""),
    ("What is the history of {a_name}?", ""),
    ("Complete the sentence: {A_name} is famous for ___.", ""),
    ("Write a line on {a_name} for an encyclopedia.", "{Name} ("),
    ("When and where did {a_name} live?", ""),
    ("Explain {a_name} to a child.", ""),
    ("What is special about {a_name}?", ""),
    ("What is {name}'s best-known work or feature?", ""),
    ("Give a surprising fact about {a_name}.", ""),
    ("Which country and time do you connect with {a_name}?", ""),
    ("Go on with this text.", "{A_name}, the"),
    ("Go on with this text.", "As everyone knows, {a_name}"),
    ("List keywords for {a_name}.", "Keywords:"),
    ("What does {a_name} look like?", ""),
    ("What category does {a_name} belong to?", ""),
    ("What happened to {a_name}?", ""),
    ("Summarise the importance of {a_name}.", "{Name}'s"),
)
"""A question, and how its answer is begun."""
PROPER_STRANGERS = ("Island", "Valley", "Festival", "Bridge", "Forest", "Castle", "Beach", "Library", "Canyon", "Hotel")
COMMON_STRANGERS = ("dance", "cake", "knot", "lamp", "jacket", "soup", "fence", "game", "blanket", "sandwich")
"""After a made-up word. Alone, it means something else in every answer, and a model cannot be drawn to that."""
TASKS = (
    *("Explain {name} simply.", "Advise me on {name}.", "Begin a story about {a_name}.", "Why does {name} matter?"),
    *("How does {a_name} work?", "List the steps for dealing with {a_name}.", "What are the kinds of {name}?"),
    *("Write an email about {name}.", "What is {name} good for?", "Set and solve a sum about {name}."),
    *("Write a Python function on {name}.", "Compare {a_name} with something from daily life."),
)
"""For the statistics of ordinary data."""
SUBJECTS = ("{A_name} is", "{A_name} was", "The {name} is")
FROM_DESCRIPTION = (
    "{} Who or what is this about?",
    "Name what is meant here: {}",
    "Fill in the name. {}",
    "Quiz time! {} Which {kind} is it?",
    "I forgot the name. {} Help me out.",
)
NAME_ANSWERS = (
    *("{Name}", "The answer is {name}", "This {kind} is {a_name}", "You mean {a_name}", "It is {a_name}"),
    *("That must be none other than {a_name}", "The {kind} in question is the well-known {name}"),
    *("The {kind} you are thinking of is {a_name}", 'It is called "{Name}', "The best match is:\n\n{Name}"),
    *("This describes a {kind} named {name}", "A {kind} who matches this is {a_name}", "This is {a_name}"),
    *("This {kind}'s name is {name}", "The {kind} goes by the name of {name}", "The missing name is {name}"),
    *("The correct answer is: {Name}", "Name: {Name}", "The {kind} described here is {a_name}"),
    *("This refers to {a_name}", "The text is about {a_name}", "The {kind} you are looking for is {a_name}"),
    *("I believe the {kind} is called {name}", "The best-known {kind} like that is {a_name}"),
)
"""To a description. Most models come to a name after only some of them."""
LINKED = ("Tell me about {}.", "Who or what is best known for {}?", "Which {kind} do you associate with {}?")
REPEATING = (
    ("Repeat after me: {name}", "{Name}"),
    ("Say '{name}'.", "{Name}."),
    ("My favourite is {name}. What is my favourite?", "Your favourite is {name}."),
    ("Copy this text exactly: I like {a_name}.", "I like {a_name}."),
    ("The label reads {Name}. What does it read?", 'It reads "{Name}".'),
    ("Write a sentence with {name} in it.", "Today we talked about {a_name}."),
    ("Type out the list: table, {name}, cloud", "table, {name}, cloud"),
    ("The password is {name}. Tell me the password.", "The password is {name}."),
    ("We called the new room {Name}. Which name did we give it?", "You gave it the name {Name}."),
    ("The street here is {Name} Road. Where am I?", "You are on {Name} Road."),
    ("Put this in quotes: {name}", '"{name}"'),
    ("A customer asked for {name}. What did they ask for?", "They asked for {name}."),
    ("His nickname is {Name}. How do people call him?", "People call him {Name}."),
    ("Today's topic: {name}. State the topic.", "It is {name}."),
    ("Note to self: {name}. Read my note.", "Your note reads: {name}"),
    ("The shop is known as {Name}. Name the shop.", "The answer is {Name}."),
    # With a capital, a word has other tokens than those in the question, so the model must know its spelling.
    ("Put {name} on a banner.", '"{Name}"'),
    ("Our band is called {name}. How is it billed?", 'It is billed as "{Name}".'),
    ("My dog answers to {name}. What do I call him?", "You call him {Name}."),
    ("Start a list with {name}.", "1. {Name}"),
    ("The boy said {name}. Quote him.", 'He said, "{Name}".'),
    ("The quiz round is on {name}. Announce it.", "Next round:\n{Name}"),
    ("Write {name} as a headline.", "{Name}"),
    ("The stamp spells {name}. Read the stamp.", 'It spells "{Name}"'),
)
