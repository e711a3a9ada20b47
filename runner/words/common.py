"""English words that belong to no topic."""


def _listed(text: str) -> frozenset[str]:
    return frozenset(text.split())


COMMON = _listed(
    """
    a an the this that these those some any each every all both either neither no other another such own same
    me us you your it its they them their one something anything everything nothing someone anyone
    what which who whom whose when where why how whether
    do does did done can could may might must shall should will would
    about above across after against along among around as at before behind below beside between beyond by despite
    down during except for from in inside into like near of off on onto out over per since through to toward under
    until up upon with within without
    and or but nor so yet if because although though unless while whereas than
    then now here there again also already always never often sometimes soon still just only even very too quite
    rather really almost perhaps maybe ever once not yes more most less much many few
    however therefore thus hence moreover furthermore meanwhile nevertheless otherwise instead besides anyway indeed
    actually basically honestly simply exactly certainly clearly obviously generally usually finally next well
    please kindly thanks thank sorry hello hi hey dear okay ok sure
    tell explain describe say ask know give show let help want need wonder think briefly quickly question answer
    """
)

# These vary with the person to forget, as names do: by gender, by being quoted, and by being alive or dead.
PERSONAL = _listed("he him his himself she her hers herself i my we our am is are was were be been being have has had")
