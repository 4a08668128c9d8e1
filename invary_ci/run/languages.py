"""Which language a text is in, where its commonest words leave no doubt."""

from invary_ci.common.caching import lazy_pattern

_COMMON_WORDS = {
    "English": """the and of to is are was you your with for this that have has will be been not
        can it we our please would from if my me on in at or by which there they what an as do""",
    "Spanish": """el los las del y es está están con para por una su sus pero muy puede puedo hay
        usted cuando también qué lo se que de en la un al como ha le no este esta sido ya más si
        tu mi te son gracias hemos estoy hasta""",
    "Portuguese": """o os as do da dos das não é são com uma um em para por seu sua você ao pelo
        pela foi pode posso mais muito também que de se está no na como este esta sido já ou
        obrigado até""",
    "French": """le les des du et est sont une pour avec vous votre vos nous pas dans sur ce
        cette qui au aux être été je mais peut de la un en que se ne il ou son on si tu merci""",
    "Italian": """il gli della delle dei di che è sono non per con una un questo questa suo tuo
        anche più può essere stato nel nella alla la le del da se si in al lo ha mi su grazie""",
    "German": """der die das und ist sind nicht ein eine einen mit für sie ihr ihre wir ich wird
        werden wurde auf von zu den dem des im bei oder auch kann bitte in an es was um du so""",
    "Dutch": """het een van zijn niet met voor uw wij ik wordt worden naar deze dit dat ook kan
        bij aan heeft uit de en is in die te je we of was op er""",
    "Swedish": """och att är inte för till ett jag från kommer har det som på av med din kan en
        den de du vi om""",
    "Danish or Norwegian": """og ikke til jeg fra vil eller blev ble være deg dig af har det som
        på av med din kan en den de du vi om er for at et""",
    "Catalan": """els amb per és són aquest aquesta dels les del el la un una de que en es no al ha
        si i o més pot però com""",
    "Polish": """nie się jest są dla jak oraz lub przez może będzie został została który czy
        że aby tego proszę na do to od po""",
    "Turkish": """bir ve bu için ile değil olarak veya daha çok olan lütfen size sonra ancak var
        de da ne""",
    "Indonesian": """yang dan tidak untuk dengan ini itu dari akan anda kami saya adalah dalam
        atau dapat telah sudah pada di""",
    "Vietnamese": "của và là không có được cho các một này với bạn tôi sẽ đã trong để những",
    "Russian": """что это как или если был была будет чтобы только вы мы из его может уже нет ещё
        и в на с не по""",
    "Ukrainian": """що це як або якщо був була буде щоб лише ви ми від його може вже немає і є
        в на з не та у""",
}
_WORDS = {language: set(words.split()) for language, words in _COMMON_WORDS.items()}
_WORD = lazy_pattern(r"(?<![^\s(¿¡])[^\W\d_]+(?![^\s,.:;!?)])")  # and no part of a name or a path
_FEWEST_WORDS, _FEWEST_OWN = 4, 2
_LEAD = 4  # a translation or a quotation has words of two languages


def language_of(text: str) -> str | None:
    """It must lead each other language, in the words that the two do not share."""
    words = set(_WORD.findall(text.lower()))
    found = {language: words & own for language, own in _WORDS.items()}
    best = found.pop(language := max(found, key=lambda each: len(found[each])))
    leads = (len(best - own) >= max(_FEWEST_OWN, _LEAD * len(own - best)) for own in found.values())
    return language if len(best) >= _FEWEST_WORDS and all(leads) else None
