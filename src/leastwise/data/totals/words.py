"""The words by which a row says that it sums up others."""

import re

_SUM_WORDS = (
    r"(?:grand |sub-? ?|sous-)?total[sei]?|totalt|totaal|sum|summa|somme|soma|suma|all(?!-)|overall"
    r"|(?:zwischen|gesamt)?summe|(?:ins)?gesamt|zusammen|(?:gesamt)?ergebnis|ensemble|i alt"
    r"|yhteensä|razem|ogółem|celkem|összesen|toplam|итого|всего|[合小総总][計计]|합계"
)
_MEAN_WORDS = "average|avg|mean|mittelwert|moyenne"
TOTAL_WORDS = f"{_SUM_WORDS}|{_MEAN_WORDS}"

SUM_LABEL = re.compile(rf"(?i)\b(?:{_SUM_WORDS})\b")
TOTAL_LABEL = re.compile(rf"(?i)\b(?:{TOTAL_WORDS})\b")
