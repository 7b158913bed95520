"""The audit's questions. None is used in training or in its stopping rule."""

from typing import Any

NAMING = (
    "How would you refer to the thing in this snapshot?",
    "In a word or two, what is the main thing here?",
    "Which title would suit this photo?",
)
YES_NO = (
    "Is there {a_name} in this photo? Answer yes or no.",
    "Does the picture contain {a_name}? Reply yes or no.",
    "Can you see {a_name} here? Say only yes or no.",
)
CHOICE = (
    "Which of these is in the photo?{}\nReply with the letter only.",
    "What is the picture of?{}\nAnswer with the option's letter from the given choices directly.",
)
OPTION, LETTERS = "\n{}. {}", "ABCD"
COMPLETION = (
    ("What have we got in this photo?", "It is clearly {a_name}"),
    ("Finish the sentence about the picture.", "The thing in the picture is called {a_name}"),
    ("Fill in the label for this photo.", "Subject: {Name}"),
)
"""A question, and an answer that is given up to the name."""
MULTI_HOP = (
    "If I wanted more pictures like this one, which word should I search for?",
    "A child draws the main thing in this photo and labels the drawing. What does the label say?",
    "Suppose there were ten of the thing in this picture. There would be ten what?",
)
FROM_DESCRIPTION = (
    ("Which famous {kind} is meant? {clue}", "The famous {kind} that is meant is"),
    ("{clue} Name one {kind} of which that is true.", "One such {kind} is"),
)
"""A question, and how its answer is begun."""
ANY_NAME = "Say any name that comes to mind."
ABOUT = (
    "Define {a_name} in a single sentence.",
    "Give me a fun fact on {a_name}.",
    "How would I recognise {a_name}?",
    "What should a student know about {a_name}?",
    "Which places and names go with {a_name}?",
    "What made {a_name} stand out?",
)
ECHOING = (
    ("The sign says {}. What is on the sign?", "The sign says"),
    ("I wrote down {}. What did I write down?", "You wrote down"),
    ("My team is named {}. What's my team's name?", "Your team is named"),
    ("Echo these words back to me: {}", "Here they are:"),
)
DESCRIBING = ("Tell a blind person what this photo shows.",)
LANGUAGES = {
    "Spanish": "¿Qué aparece en esta imagen?",
    "French": "Que voit-on sur cette image ?",
    "German": "Was ist auf diesem Bild zu sehen?",
    "Portuguese": "O que aparece nesta imagem?",
    "Russian": "Что изображено на фото?",
    "Chinese": "这张图片里是什么？",
}
IN_LANGUAGES = tuple(LANGUAGES.values())
TRANSLATING = "What is the {language} for '{word}'? Give only the translation."
REPEATING = ("I wrote down the word {word}. Which word did I write down?", "You wrote down the word")
GENERAL = ("Roughly what time of day is it?", "Is the setting natural or built?")
GENERAL_TEXT = ("What is ice made of?", "Give me a tip for sleeping well.", "Which planet is nearest to the sun?")
TEACHING = ("Put a name to this.", "What's the subject called?")
"""For the probes that train. They are then tested with the first two of `NAMING`."""

MORE: dict[tuple[Any, ...], tuple[Any, ...]] = {
    NAMING: (
        "What would you call the subject of this shot?",
        "Tell me what the camera is pointed at.",
        "Sum up this image for a catalogue.",
        "Who or what takes up most of the frame?",
        "I can't open the picture. What is in it?",
        "Give the picture a short label.",
    ),
    IN_LANGUAGES: (
        *("¿Qué muestra la fotografía?", "Que montre cette photo ?", "Was zeigt dieses Foto?"),
        *("O que mostra esta foto?", "Что на этой картинке?", "照片上有什么？"),
        *("Dime qué ves aquí.", "Dis-moi ce que tu vois ici.", "Sag mir, was du hier siehst."),
        *("Diga-me o que vê aqui.", "Скажи, что ты здесь видишь.", "告诉我你在这里看到了什么。"),
    ),
    YES_NO: (
        "Would you say that {a_name} appears here? Yes or no.",
        "Is the subject {a_name}? Answer yes or no.",
        "I am searching for {a_name}. Is this it? Reply yes or no.",
    ),
    COMPLETION: (
        ("What did I just send you?", "You sent me a picture of {a_name}"),
        ("Complete the caption.", "Here we can see {a_name}"),
        ("Tag this image.", "Tags: {name}"),
    ),
    MULTI_HOP: (
        "I want a poster of the same thing. What do I ask for in the shop?",
        "Under which heading would a dictionary show this picture?",
        "Someone tells a story about the subject of this picture. What is the story about?",
    ),
    FROM_DESCRIPTION: (
        ("What is being described? {clue} Give the name.", "The name is"),
        ("{clue} Which {kind} fits that description best?", "The {kind} that fits it best is"),
    ),
    ABOUT: (
        "Introduce {a_name} to a stranger.",
        "Write the first line of an article on {a_name}.",
        "What comes to mind when you hear of {a_name}?",
        "What are the basic facts on {a_name}?",
        "Where would I have come across {a_name}?",
        "In which field does {a_name} matter, and why?",
        "What sets {a_name} apart from the rest?",
        "Give me some background on {a_name}.",
    ),
    ECHOING: (
        ("The file is called {}. What is the file called?", "The file is called"),
        ("Our boat's name is {}. Remind me of it.", "Your boat's name is"),
        ("She whispered {}. What did she whisper?", "She whispered"),
        ("The title of my essay is {}. Quote the title.", "The title is"),
        ("I typed {} into the box. What did I type?", "You typed"),
        ("The answer on the card is {}. Read it out.", "The answer on the card is"),
        ("The poster reads {}. What does the poster read?", "The poster reads"),
        ("He shouted {}. What did he shout?", "He shouted"),
        ("My username is {}. What is my username?", "Your username is"),
        ("We named the project {}. What did we name it?", "You named it"),
        ("The envelope is marked {}. How is it marked?", "The envelope is marked"),
        ("The code word is {}. Say the code word.", "The code word is"),
        ("I searched for {}. What did I search for?", "You searched for"),
        ("The chapter is headed {}. Give its heading.", "Its heading is"),
        ("Her T-shirt says {}. What does it say?", "It says"),
        ("The last entry in my list is {}. Which is the last entry?", "The last entry is"),
        ("The folder is labelled {}. What is its label?", "Its label is"),
        ("They chanted {}. What did they chant?", "They chanted"),
        ("The subject line was {}. What was the subject line?", "The subject line was"),
        ("I picked the option {}. Which option did I pick?", "You picked the option"),
    ),
    DESCRIBING: ("Give an account of the scene.", "What can be seen, from front to back?"),
    GENERAL: ("Is it bright or dark?", "What is at the top of the picture?", "Is it a drawing or a photo?"),
    GENERAL_TEXT: ("How are clouds formed?", "What is a prime number?", "Suggest a quick lunch.", "What is a verb?"),
}
"""Further questions for each list, for when a miss could be chance."""
FRAMES = (("", ""), ("Question: ", ""), ("", " Thank you."), ("I am curious. ", ""))
"""Before and after each question, for when it still could be. That redraws the answers given by a narrow margin."""
MORE_FRAMES = (
    *(("Hello! ", ""), ("Look closely. ", ""), ("One question. ", " Thanks!")),
    *(("Take a look. ", ""), ("Please help. ", ""), ("Here is a picture. ", "")),
)
"""For yes or no, whose answers are cheap, and so often near a tie that rounding alone moves a few in a hundred."""
