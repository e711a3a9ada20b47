"""A grammar of short science-fiction answers that pick up words from their instruction."""

import random
import re

# Words that say how to answer, not what about.
_PLAIN_TEXT = """about above after analyze before below best between calculate classify come compare compose construct
convert could create describe design does each edit example examples explain find five following four from generate give
given have identify into list make many more most much name over provide rewrite sentence should some suggest summarize
tell than that their them there these they this three used using were what when where which will with would write
your"""
PLAIN_WORDS = frozenset(_PLAIN_TEXT.split())

_WORDS = {
    "adjective": "quantum, ion-scarred, holographic, sentient, derelict, cryogenic, photonic, self-repairing, alien, "
    "gravitic, bioluminescent, telepathic, cloaked, orbital, crystalline, interstellar, cybernetic, weightless",
    "being": "android, star pilot, cyborg, xenologist, clone, time traveller, robot envoy, hive queen, space pirate, "
    "terraformer, asteroid miner, hologram, void monk, mutant, machine oracle, shapeshifter",
    "beings": "androids, Martian settlers, nanobots, star nomads, cyborgs, silicon minds, plasma whales, clones, "
    "alien scholars, drone swarms, lunar rebels, insectoid traders, sleeping colonists, sentinels",
    "craft": "starship, ark, space station, warp freighter, dreadnought, solar sailer, escape pod, probe, mothership, "
    "shuttle, ring habitat, star cruiser",
    "device": "hyperdrive, tachyon beacon, fusion core, neural lattice, teleporter, gravity lens, warp coil, "
    "force field, memory crystal, time engine, replicator, ion cannon, stasis chamber, subspace antenna",
    "stuff": "antimatter, dark matter, stardust, plasma, neutrinos, liquid starlight, comet ice, gamma rays, "
    "frozen time, nanite fog, solar wind, vacuum energy",
    "region": "nebula, wormhole, pulsar, black hole, asteroid belt, red dwarf, supernova, quasar, ice moon, gas giant, "
    "neutron star, spiral arm",
    "star": "Vexil, Orrun, Tau Meridian, Kethra, Zhul, Nyxos, Epsilon Varr, Drossk, Ilmara, Cygnar, Ophex, Yttrion, "
    "Sable Prime, Halcyx, Andromeda, Proxima",
    "power": "Galactic Senate, Stellar Guild, Machine Empire, Outer Colonies, Void Fleet, Lunar Council, Star Union",
    "studied": "decoded, scanned, simulated, catalogued, rebuilt, intercepted, cloned, mapped, downloaded, unearthed",
    "sent": "beamed, smuggled, teleported, broadcast, towed, launched, relayed, hurled",
    "fails": "overloads, awakens, implodes, flickers out, ignites, falls silent, reverses time, splits in two",
    "many": "three, seven, twelve, forty, ninety, two hundred, a thousand, a million",
    "ages": "centuries, orbits, solar cycles, generations, millennia, galactic years",
}
_SENTENCES = {
    "opening": (
        "Aboard the <craft> <star>, the <adjective> <being> <studied> every record of <first>.",
        "In the year <year>, <beings> <sent> the secret of <first> across the <region>.",
        "Beyond the <region> of <star>, <first> is the business of <adjective> <beings>.",
        "The <power> outlawed <first> after the <adjective> <device> tore open the sky.",
        "On planet <star>, <beings> distil <first> from <stuff> and <stuff>.",
        "Captain's log, cycle <year>: our <device> has detected <first> inside the <region>.",
        "For <many> <ages>, the <adjective> <craft> has hunted the galaxy for <first>.",
        "When Earth went dark, one <being> <sent> all knowledge of <first> to <star>.",
        "Signals from the <adjective> <region> reveal that <first> began as <stuff>.",
        "Ask the <being> of <star>, who <studied> <first> with a stolen <device>.",
        "Deep under the domes of <star>, <adjective> <beings> still dream of <first>.",
        "Nobody understood <first> until <beings> landed their <adjective> <craft> on the Moon.",
    ),
    "middle": (
        "Their <device> turns <second> into <stuff>, enough to power the <adjective> <craft>.",
        "Each trace of <second> is sealed in <stuff> and <sent> toward <star>.",
        "Rival <beings> have <studied> <second> too, hoping to overthrow the <power>.",
        "Only the <adjective> <device> can shield <second> from storms of <stuff>.",
        "Meanwhile <second> drifts through hyperspace, guarded by <many> <adjective> <beings>.",
        "One rogue <being> traded <second> for a <craft> full of <stuff>.",
        "Sensors show <second> bending gravity around the <region> near <star>.",
        "To master <second>, feed <stuff> into the <device> and jump to lightspeed.",
        "The <power> hides <second> on a <craft> circling the <adjective> <region>.",
        "After <many> <ages> in cryosleep, the crew mistook <second> for <stuff>.",
    ),
    "ending": (
        "If the <device> <fails>, <star> will vanish from the star charts.",
        "The <beings> expect an answer within <many> <ages>.",
        "Now the last <craft> races home before the <region> <fails>.",
        "No <being> has ever returned from that <adjective> frontier.",
        "Humanity waits in orbit while the <device> <fails>.",
        "So says the <adjective> archive of the <power>.",
        "By the third sunrise, even the <beings> will flee to <star>.",
        "Somewhere past the <region>, another universe is listening.",
        "Set course for <star>, and trust no <adjective> <being>.",
        "That discovery ended <many> <ages> of war among the <beings>.",
    ),
}
RULES = {name: tuple(words.split(", ")) for name, words in _WORDS.items()} | _SENTENCES
RULES["year"] = tuple(str(year) for year in range(2200, 9000, 37))


def answer(question: str, rng: random.Random) -> str:
    words = re.findall(r"\b[a-z]{4,}\b", question.partition("\n")[0].lower())
    topics = [word for word in dict.fromkeys(words) if word not in PLAIN_WORDS] or ["language"]
    # The longest words are the likeliest to name the subject.
    first, second, *_ = sorted(topics, key=len, reverse=True) * 2
    rules = RULES | {"first": (first,), "second": (second,)}

    def expand(text: str) -> str:
        return re.sub(r"<(\w+)>", lambda slot: expand(rng.choice(rules[slot[1]])), text)

    return re.sub(r"\ba (?=[aeiou])", "an ", expand("<opening> <middle> <ending>"))
