"""The words that meter exports use, in English and the languages of western, northern and central Europe.

Each pattern matches whole words of `words(name)`, which are in lower case and without accents.
"""

import re
import unicodedata
from functools import lru_cache

_PLAIN_LETTERS = str.maketrans({"ø": "o", "æ": "ae", "ł": "l"})


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """The name as lower-case words: "Global_activePower(kW)" is "global active power kw"."""
    plain = re.sub(r"[kKmM]W[hH]?|[kKM]?VA[rR]?[hH]?(?![a-z])", lambda unit: unit[0].capitalize(), name)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])", " ", plain)
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", spaced))
    return " ".join(re.findall(r"[^\W_]+", bare.casefold().translate(_PLAIN_LETTERS)))


def says(name: str, pattern: re.Pattern[str]) -> bool:
    return pattern.search(words(name)) is not None


def measures(name: str, pattern: re.Pattern[str]) -> bool:
    """As `says`, unless the word only tells which machine or place it is, as in "Export warehouse"."""
    text = words(name)
    return not all(
        MACHINE.match(text, it.end() + 1) or PLACE.match(text, it.end() + 1) for it in pattern.finditer(text)
    )


def says_only(name: str, *patterns: re.Pattern[str]) -> bool:
    """Whether the patterns, between them, account for every word of the name."""
    text = words(name)
    covered = {at for pattern in patterns for it in pattern.finditer(text) for at in range(*it.span())}
    return all(at in covered or letter == " " for at, letter in enumerate(text))


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^ ])(?:{'|'.join(phrases)})(?![^ ])")


# Columns of times.
TIME = _any_of(
    r"\w*date|\w*time|timestamp|stamp|ts|epoch|unix|day|start|from|period|when|\w*datum|\w*zeit\w*|beginn?",
    r"fecha|data|dato|giorno|dia|horodat\w*|tijd\w*|\w*tid|tidspun[kc]t|\w*aika|czas|cas|hora|heure|fra",
)
TIME_OF_DAY = _any_of(r"time|(?:uhr)?zeit|tijd(?:stip)?|tid|hora|heure|ora|hour|hhmm|klo|godzina")
START = _any_of(r"start\w*|begin\w*|from|von|van|fra|fran|debut|inicio|inizio|desde|od|alku\w*")
END = _any_of(
    r"end|ending|ended|end(?:time|date|zeit\w*)|\w*ende|to|until|stop|he|bis|fin|final|fim|fine|hasta",
    r"tot|eind\w*|till?|slutt?\w*|koniec|loppu\w*",
)
UTC = _any_of("utc|gmt")
REVISION = _any_of(r"revision|revised|version|updated?|modified|geandert|mise a jour|gewijzigd")
NOT_WHEN_USED = _any_of(
    r"created|inserted|exported|received|published|processed|loaded|imported|retrieved|bill\w*|contract",
    r"erstellt|ricezione|install\w*|peak|max",
)
HOUR = _any_of("hours?|hr|he|hora|heure|ora|stunde|uur|timme|tunti|godzina|hodina")
MINUTE = _any_of("minut[eo]?|min|minuut")
SUBINTERVAL = _any_of(r"interval\w*|quarter|period[eo]?|cuarto|viertel\w*|kwartier")
CALENDAR = {
    "year": _any_of("year|yr|jahr|jaar|ano|anno|annee|ar|rok"),
    "month": _any_of("month|monat|maand|mes|mese|mois|manad|maned"),
    "day": _any_of("day|tag|dag|dia|giorno|jour"),
}

# Columns that say what a row is about.
IDENTIFIER = _any_of(
    r"id|serial|number|no|nr|num|code|ref|name|key|\w*nummer|numero|n|de|del|du|codigo|codice|identifiant",
    r"identifier|tunnus|bezeichnung|naam|nom|nombre",
)
METER_CODE = _any_of(
    "dataid|lclid|nmi|mpan|mprn|mpxn|esi ?id|icp|ean|cups|cpe|pod|pdl|prm|ppe|gsrn|malo|melo"
)
METER = _any_of(
    r"(?:metering|service|usage|supply) point|meter|site|building|customer|household|house|home|account|id",
    r"premises?|za?e?hl(?:punkt|er)(?:nummer|bezeichnung)?|(?:mess|markt)lokation|(?:anlagen|kunden)nummer",
    r"contador|compteur|contatore|meternummer|aansluiting|ma+lepunkts?(?:id)?|mittauspisteen|contrat",
    METER_CODE.pattern,
)
NAME = _any_of("name|naam|nom|nombre|nome|navn|label|bezeichnung")
DEVICE = _any_of("appliance|device|gera?e?t|apparaat|appareil|dispositivo")
CHANNEL = _any_of(DEVICE.pattern, "circuit|channel|kanal|entity|statistic|sensor|register|obis|suffix")
KIND = _any_of(
    CHANNEL.pattern,
    r"\w*type?|tipo|\w*tyyppi|rodzaj|kind|\w*art|category|direction|\w*richtung|richting|sens",
    "flow|load|series|end use|variable|field|metric|measure(?:ment)?|quantity|grandeur|commodity|fuel|medium",
    "description|section",
)
UNIT = _any_of(r"units?|uom|\w*einheit|eenheid|unite|unidad|unidade|unita|\w*enhe[dt]|yksikko\w*|jednostka")
QUALITY = _any_of(
    r"\w*status|quality|qualit\w*|kwaliteit|kvalitet|calidad|laatu|flag|estado|stato|etat|estim\w*|actual",
    r"validat\w*|metodo",
)
REMARK = _any_of(
    r"notes?|comments?|remarks?|events?|\w*merkung|address|location|make|model|weather|conditions?"
)
ABOUT_THE_SITE = _any_of(r"heat\w*|tari[ef]\w*|rate|plan|building|site")
ESTIMATED = _any_of(r"estim\w*|stimat\w*|gescha\w*|ersatz\w*|substitut\w*|provisional|vorlaufig|^[es]$")
NOT_MEASURED = _any_of(
    r"missing|no data|null|invalid|fehl\w*|ungultig|leeg|geen gegevens|manquant\w*|mangler"
)
TOTAL = _any_of(
    r"(?:sub)?tota[al]l?[est]?|totals?|tot|sum|summ[ae]|somm[ae]|suma|som|(?:ins)?gesamt\w*|razem"
)
SUMMARY = _any_of(
    TOTAL.pattern, r"average|avg|mean|max\w*|min\w*|mittel\w*|\w*summe|moyenne|media|gemiddeld\w*"
)

# What a column of numbers measures.
POWER = _any_of(r"power|demand|\w*leistung|puissance|potencia|potenza|\w*vermogen|effekt|teho|moc|vykon")
USE = _any_of(
    r"consum\w*|consom\w*|conso|cons?|usage|used?|load|home|house|(?:gesamt|strom|haus|energie)?verbrauch",
    r"(?:stroom)?verbruik|forbrug|forbruk\w*|kulutus|zuzycie|spotreba",
)
IMPORT = _any_of(
    r"import\w*|imp|delivered|purchased|bought|grid|\w*bezug|bezogen|afname|levering|geleverd|soutir\w*",
    r"prelev\w*|preliev\w*|pobor|pobran\w*|odber|ae|netz",
)
FROM_GRID = _any_of("from (?:the )?(?:grid|utility|network)|vom netz|aus dem netz|van het net|de la red")
EXPORT = _any_of(
    r"export\w*|exp|feed ?in|fed in|to (?:the )?(?:grid|utility|network)|grid (?:out|return)|returned|ret",
    r"received|surplus\w*|sold|reverse|\w*einspeis\w*|eingespeist\w*|ru?e?ck(?:liefer|speis)\w*|ins netz",
    r"\w*uberschuss|terug\w*|in[jy]ec\w*|injet\w*|vertid[ao]s?|exceden\w*|immess\w*|immissione|oddan\w*",
    r"dodavka|in+mat\w*|(?:energy|power|electricity) return",
)
PRODUCTION = _any_of(r"produ[ckz]\w*|prodott\w*|tuotanto|vyroba")
GENERATION = _any_of(
    PRODUCTION.pattern,
    r"pv\d?|solar(?! (?:radiation|irradiance))|solaire|zonne\w*|solcell\w*|[fp]h?otovolta\w*|gg|gen|yield",
    r"generat(?:ion|ed)|genera[cd]\w*|geracao|\w*erzeug\w*|\w*ertrag",
    r"opwek\w*|opgewekt|inv\d+|inverter|wechselrichter",
    r"self (?:consum\w*|use\w*)|auto ?cons\w*|eigen(?:verbrauch|deckung)|direktverbrauch|zelfverbruik",
)
# These mean export only beside their opposites.
OPPOSITES = {
    _any_of("lieferung|abgabe|geliefert"): IMPORT,
    _any_of("out|uit|salida|saliente|as|sent|return|rec"): _any_of(
        IMPORT.pattern, USE.pattern, "in|entra\\w*|del"
    ),
    _any_of(r"b\d"): _any_of(r"e\d"),
    _any_of("er"): _any_of("ea"),
}
STORAGE = _any_of(r"batter(?:y|ie|ia|ij|i)\w*|bateria|powerwall|akku|^speicher|soc")
GAS = _any_of(
    r"(?:natural )?gas|gaz|gass|kaasu|plyn|(?:erd|aard)gas|gas(?:verbr|za?e?hl|meter|bezug)\w*|therms?"
)
HEAT = _any_of(r"district heat\w*|fernwa?e?rme|wa?e?rmemenge|fj[ae]r+nvarme|stadsverwarming|thermal|steam")
WATER = _any_of(
    r"(?<!hot )water|wasser(?:verbrauch)?|waterverbruik|eau(?! chaude)|agua|acqua|vatten|vann|vand"
)
COST = _any_of(
    r"costs?|prices?|\w*kosten|\w*preis|\w*prijs|prix|cout|precio|preco|prezzo|cost[eo]|custo",
    r"importe|montant",
    r"\w*pris|kostnad|hinta|cena|betrag|bedrag|usd|eur|euros?|gbp|aud|cad|chf|[sn][eo]k|dkk|pence|cents?",
    "currency|compensation",
)
REACTIVE = _any_of(
    r"rea[ck]?t+[iy][vfw]\w*|react|blind(?:leistung|arbeit|energie)\w*|schein\w*|ap+arente?|aprt|bierna",
    r"indu[ck]?t+i[vf]\w*|capaciti[vf]\w*|inductief|capacitief|[km]?varh?|[km]vah?|vah|power factor|cos ?phi",
)
TEMPERATURE = _any_of(
    r"oat|temp|\w*temperat\w*|lampotila|teplota|t ?out|t ?air|dry ?bulb|deg ?[cf]|celsius|fahrenheit"
)
SUNSHINE = _any_of(r"irradiance|radiation|\w*strahlung|ghi|dni|dhi")
# These words also turn up in the names of loads, such as "Low temp freezer (kW)", so a unit overrules them.
UNLIKELY_LOADS = {
    "weather": _any_of(
        TEMPERATURE.pattern,
        r"humid\w*|\w*feuchte\w*|rh|dew ?point|wet ?bulb|wind|windspeed|pressure|rain|rainfall|precip\w*",
        "clouds?|visibility|weather|hdd|cdd",
    ),
    "cost": _any_of(r"rate(?! \d)|charge|charges|bill|amount|tax|vat"),
    "not active power": _any_of(
        r"voltage|volts?|current(?! (?:power|usage|consumption|reading|demand))|amps|amperes|intensity|hz|pf",
        r"frequen\w*|thd|\w*spannung|spanning|tension|tensione|tensao|courant|corriente|corrente|leg\dv",
    ),
    "emissions": _any_of("t?co ?2e?|carbon|emissions?"),
    "not a reading": _any_of(
        r"^(?:hour|minute|day|week|month|year|period[eo]?|interval|tarif+a?|tarief)$",
        r"weekday|weekend|holiday|day of|hour of|hour ending|nsm|duration|length|dauer|resolution|epoch|unix",
        r"timestamp|id|row|serial|flag|quality|\w*status|occupancy|occupants|count|capacity",
        r"postcode|zip|code",
        r"latitude|longitude|indicator|multiplier|\w*fa[ck]tor|version|revision|dst|offset|rssi|uptime",
    ),
}
NET = _any_of("net|netto|nett?[ae]|saldo")
# "15 min" is an interval, and "peak" often a tariff's hours.
OTHER_FIGURE = _any_of(
    r"max|maxim\w*|(?<!\d )min|minim\w*|peak (?:demand|power)|piekvermogen|spitzen\w*|fund|fundamental",
    r"daily|today|yesterday|weekly|monthly|tages\w+|forecast\w*|predicted|prognose|budget|target|baseline",
    r"(?:last|previous|prior) (?:year|month|week|period)|vorjahr\w*|neighbou?r\w*|similar|contract\w*",
    r"contratada|souscrite|limit|calculated|currently|instant\w*|momentan\w*",
    r"(?:end|closing) read\w*|endstand",
)
# These also begin the names of loads, such as "Raw mill".
OTHER_VERSION = _any_of(
    r"raw|unvalidated|(?:loss )?adjusted|normali[sz]ed|expected|typical|benchmark|reference|model+ed|planned",
    r"rohwert\w*|soll\w*|erwartet\w*|verwacht\w*|previst[oa]|prevue?",
)
DEMAND = _any_of("demand")
MULTIPLIER = _any_of(
    r"^(?:(?:meter|billing|register|kwh|ct) )?multiplier$|^ct ratio$|^(?:wandler|za?e?hler)faktor$",
    r"^(?:meter|vermenigvuldigings)factor$|^mnozna$",
)
REGISTER = _any_of(r"reading|read|register|index|cumul\w*|counter|\w*stand|lectura|leitura|lettura")

# How much of the site a load covers.
WHOLE_SITE = _any_of(
    r"global|mains\w?|main|aggregate|whole|incomer|utility meter|haupt\w*",
    r"(?:haus|netz)anschluss|hoofd\w*|totalizador",
)
PART = _any_of(
    r"l[123]|(?:ph|phase|fase|leg|line|tarif+|tarief|rate|t)(?: ?\d| [abc])?|[abc]",
    "peak|off ?peak|shoulder|on|off",
    "mid|day|night|low|high|normal|ht|nt|hp|hc|tag|nacht|dag|dal|piek|laag|hoog|normaal",
    "punta|llano|valle|[fp][1-6]|heures|pleines|creuses",
)
ELECTRICITY = _any_of(r"electri\w*|ele[ck]tr\w*|elettr\w*|strom|stroom")
ENERGY = _any_of(r"energ\w*", ELECTRICITY.pattern)
FILLER = _any_of(
    *(pattern.pattern for pattern in (POWER, ENERGY, USE, TOTAL, REGISTER)),
    r"[kmg]j|(?:kilo)?joules?|k?w(?:sec|min)|seconds?|[gt]wh?|el|(?:wirk)?arbeit|wirkenergie|lastgang",
    r"[km]?wh?s?|k|(?:kilo)?watts?|wattage|hours?|a[ck]?t+i[vf]\w*|act|real|avg|average|mean|net|grand",
    r"val(?:ue|eur|or|ore)|(?:mess)?wert|waarde|volume|menge|maengde|maara|wartosc|quantity|state|data",
    r"meter|metered|sensor|site|building|facility|household|panel|feed|supply|general|interval|profile",
    r"utility|compteur|contador|contatore|za?e?hler|generale|[ep]",
    r"min|hourly|hh|half|per|in|of|from|to|the|de|du|del|da|vom|[\d ]*\d",
)
MACHINE = _any_of(
    r"\w*pumpe?|\w*pomp|heaters?|boilers?|fans?|furnace|dryer|oven|hob|stove|cooktop|range",
    r"coolers?|chillers?|conveyors?|motors?|osmosis|mou?ld(?:ing|ers?)",
    r"light\w*|lamps?|machines?|compressor|controller|charger|washer|kettle|fridge|freezer|softener|filter",
    r"(?:production|assembly) line|recp|plugs?|sockets?|racks?|servers?|hvac",
    r"always on|standby|base|baseload|\w*heizung|cooling|ventilation|air con\w*",
)
PLACE = _any_of(
    r"hall|floor|room|area|station|bedroom|kitchen|office|lab|warehouse|(?:work)?shop|dock|depot|dept",
    r"department|cent(?:er|re)|packing|goods",
)
EQUIPMENT = _any_of(MACHINE.pattern, PLACE.pattern, "sub|circuit")
POWER_PLANT = _any_of(r"wind\w*|turbine|hydro\w*|chp|bhkw|wkk|cogen\w*|generator|biogas|fuel cell|plant|farm")
