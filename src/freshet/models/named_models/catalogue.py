"""The published models that have a name.

Addresses are those in mace-torch 0.3.17, sevenn 0.13.0, nequip 0.19.1 and nequix 0.4.5, which state no hashes. The
hashes of the files in sevenn's wheel and in nequix's repository were computed from those files. The others are the ones
that public projects record. A name with no hash is checked against the architecture that SevenNet's manual gives,
or against its MACE class. The files of fairchem-core 2.24.0 are gated, and left to Hugging Face's library.
"""

from dataclasses import dataclass

from freshet.models.named_models.architecture import Architecture, MaceClass
from freshet.models.named_models.hub import HubFile
from freshet.models.named_models.sources import (
    MaceRelease,
    NequipNet,
    NequixRelease,
    OwnRelease,
    SevenNetRelease,
    Source,
    WheelMember,
)
from freshet.models.named_models.wheel_download import Wheel


@dataclass(frozen=True)
class Licence:
    name: str
    terms: str
    allows_commerce: bool = True

    def __str__(self) -> str:
        return f"{self.name}: {self.terms}"


MIT = Licence("MIT", "any use, with the makers' notice kept (https://opensource.org/license/mit)")
CC_BY = Licence("CC-BY-4.0", "any use, with credit to the makers (https://creativecommons.org/licenses/by/4.0)")
GPL = Licence("GPL-3.0", "any use; what you distribute must stay under it (https://www.gnu.org/licenses/gpl-3.0)")
CC_BY_NC = Licence(
    "CC-BY-NC-4.0",
    "no commercial use, and credit to the makers (https://creativecommons.org/licenses/by-nc/4.0)",
    allows_commerce=False,
)
ASL = Licence("ASL", "academic use only, no commercial use (https://github.com/gabor1/ASL)", allows_commerce=False)
FAIR = Licence(
    "FAIR-Chemistry", "gated: read and accept its terms on Hugging Face (https://huggingface.co/facebook/UMA)"
)


@dataclass(frozen=True)
class NamedModel:
    name: str
    about: str  # what it was trained on
    licence: Licence
    source: Source | HubFile
    sha256: str | None = None
    architecture: Architecture | MaceClass | None = None  # which is checked if there is no hash


_MACE_MP = "https://github.com/ACEsuit/mace-mp/releases/download"
_MACE_FOUNDATIONS = "https://github.com/ACEsuit/mace-foundations/releases/download"
_MACE_OFF = "https://raw.githubusercontent.com/ACEsuit/mace-off/main/mace_off23"
_LES_FIT = "https://raw.githubusercontent.com/ChengUCB/les_fit/de7f828c0c6975c9ae72e351448ef975ca3f118b"
_SEVENNET = "https://github.com/MDIL-SNU/SevenNet/releases/download"
_SEVENN = Wheel("sevenn", "0.13.0", "9378f7df2b75fe83274483a5f804790ae1023dd22ddeb6a48c1a03de97e22620")
_NEQUIP = "https://www.nequip.net"
_NEQUIX_MP = "https://github.com/atomicarchitects/nequix/raw/7c2854de8e754b1a60274c7d9d2e014989ed632e/models"
_NEQUIX_OMAT = "https://github.com/atomicarchitects/nequix/raw/9c852a9c4cce69ae5e75bc5a2cf670be21ff8c28/models"

_MPTRJ = "MPtrj, PBE(+U)"
_OMAT = "OMat24, PBE(+U)"
_OAM = "OMat24, sAlex and MPtrj, PBE(+U)"
_SPICE = "organic molecules, wB97M-D3(BJ)"
_POLAR = "OMol25, wB97M-V; electrostatics; reads charge and spin"
_CROSS_DOMAIN = "crystals, surfaces and molecules; needs a head"
_UNCHECKED = "checked by architecture only"

_ALL = [
    NamedModel(
        "mace-mp-0-small",
        _MPTRJ,
        MIT,
        MaceRelease(f"{_MACE_MP}/mace_mp_0/2023-12-10-mace-128-L0_energy_epoch-249.model"),
        "2ddb079cee0e131eaaf6912ba581b394551ead283e95c99cfe78c605d10b5736",
    ),
    NamedModel(
        "mace-mp-0-medium",
        _MPTRJ,
        MIT,
        MaceRelease(f"{_MACE_MP}/mace_mp_0/2023-12-03-mace-128-L1_epoch-199.model"),
        "01bfe22100139f424713cf921144e5509cbe353d67aa9fa1be9c6e1e0ed35845",
    ),
    NamedModel(
        "mace-mp-0-large",
        _MPTRJ,
        MIT,
        MaceRelease(f"{_MACE_MP}/mace_mp_0/MACE_MPtrj_2022.9.model"),
        "f80e992b65ab8f88fdf26964511357c022e92704e4d9bcd086652635a8495b32",
    ),
    NamedModel(
        "mace-mp-0b-small",
        _MPTRJ,
        MIT,
        MaceRelease(f"{_MACE_MP}/mace_mp_0b/mace_agnesi_small.model"),
        "7e3a0abcaf41e03a80e69f778e1b11b29de1cca704783dc25917a736392f8cf0",
    ),
    NamedModel(
        "mace-mp-0b-medium",
        _MPTRJ,
        MIT,
        MaceRelease(f"{_MACE_MP}/mace_mp_0b/mace_agnesi_medium.model"),
        "ab8baff639a8f295f3eccad3d3ccf574efb6fb63220bd52cd88664211569e521",
    ),
    NamedModel(
        "mace-mp-0b2-small",
        _MPTRJ,
        MIT,
        MaceRelease(f"{_MACE_MP}/mace_mp_0b2/mace-small-density-agnesi-stress.model"),
        "d5773bf9440e96d6eb8c598f84bd0e6369fcfa432f626a87f890e07da3c651c9",
    ),
    NamedModel(
        "mace-mp-0b2-medium",
        _MPTRJ,
        MIT,
        MaceRelease(f"{_MACE_MP}/mace_mp_0b2/mace-medium-density-agnesi-stress.model"),
        "a90be07c8aa6623c390fcc4653d3e319c4a356f8b4a53d323f96b2012d375caf",
    ),
    NamedModel(
        "mace-mp-0b2-large",
        _MPTRJ,
        MIT,
        MaceRelease(f"{_MACE_MP}/mace_mp_0b2/mace-large-density-agnesi-stress.model"),
        "348390e758e1c90011c7675e864850f8e9c5b3e7c217f79a2b4bad1baaa657ad",
    ),
    NamedModel(
        "mace-mp-0b3-medium",
        _MPTRJ,
        MIT,
        MaceRelease(f"{_MACE_MP}/mace_mp_0b3/mace-mp-0b3-medium.model"),
        "2f2be696351ac9e94fbe01cdfb6f017679acdbd2db7645209ef55fec9826b012",
    ),
    NamedModel(
        "mace-mpa-0-medium",
        "MPtrj and sAlex, PBE(+U)",
        MIT,
        MaceRelease(f"{_MACE_MP}/mace_mpa_0/mace-mpa-0-medium.model"),
        "75428afe3a1d7d8062e19bcaabd5c433623cabf308242ec9fb493e38604fb638",
    ),
    NamedModel(
        "mace-omat-0-small",
        _OMAT,
        ASL,
        MaceRelease(f"{_MACE_MP}/mace_omat_0/mace-omat-0-small.model"),
        "0abfde07862cf1e93b8b4d03cb702f29ce9c344ff2fc4de2ec0d7166d6c113a5",
    ),
    NamedModel(
        "mace-omat-0-medium",
        _OMAT,
        ASL,
        MaceRelease(f"{_MACE_MP}/mace_omat_0/mace-omat-0-medium.model"),
        "d4b14be9afa294eebdbe31a0280b26a0fa29715771e978cbfd3ca24e0d90307a",
    ),
    NamedModel(
        "mace-matpes-pbe-0",
        "MatPES, PBE",
        ASL,
        MaceRelease(f"{_MACE_FOUNDATIONS}/mace_matpes_0/MACE-matpes-pbe-omat-ft.model"),
        "e618ad582b84239905b9c3b77ce6e9ce111b0ecd1533223a1a6aac7a696b8aa0",
    ),
    NamedModel(
        "mace-matpes-r2scan-0",
        "MatPES, r2SCAN",
        ASL,
        MaceRelease(f"{_MACE_FOUNDATIONS}/mace_matpes_0/MACE-matpes-r2scan-omat-ft.model"),
        "8f147ecffa1d06a696e5648b13b81abda9c96fda9d0fb3faba3cd3fb27d9bba9",
    ),
    NamedModel(
        "mace-mh-0",
        _CROSS_DOMAIN,
        ASL,
        MaceRelease(f"{_MACE_FOUNDATIONS}/mace_mh_1/mace-mh-0.model"),
        "d62ff8f293664e6556cfa49364b28ee72a70cf1e6150f3c111a578397fed609d",
    ),
    NamedModel(
        "mace-mh-1",
        _CROSS_DOMAIN,
        ASL,
        MaceRelease(f"{_MACE_FOUNDATIONS}/mace_mh_1/mace-mh-1.model"),
        "a522eb7f59c7879963d41586528f4980baf33e086c94aa92e3eafdeccad3be47",
    ),
    NamedModel(
        "mace-omol-0",
        "OMol25, wB97M-V; reads charge and spin",
        ASL,
        MaceRelease(f"{_MACE_FOUNDATIONS}/mace_omol_0/MACE-omol-0-extra-large-1024.model"),
        "9b64b4fd5153ca578c694abc57806d8111050de6ff652e695c9b525bc4d36469",
    ),
    NamedModel(
        "mace-polar-1-s",
        _POLAR,
        ASL,
        MaceRelease(f"{_MACE_FOUNDATIONS}/mace_polar_1/MACE-POLAR-1-S.model"),
        "e4495612037b3b3312633182882a38a694ecac9ea0be2b9889ac0b2a84a99510",
    ),
    NamedModel(
        "mace-polar-1-m",
        _POLAR,
        ASL,
        MaceRelease(f"{_MACE_FOUNDATIONS}/mace_polar_1/MACE-POLAR-1-M.model"),
        "fab8b8713c832f31a2a853aaa22fd638be8a369cbf5095e6b3e982a18d10e93a",
    ),
    NamedModel(
        "mace-polar-1-l",
        _POLAR,
        ASL,
        MaceRelease(f"{_MACE_FOUNDATIONS}/mace_polar_1/MACE-POLAR-1-L.model"),
        "9f65f8dc6ddaff1d631e299cb531376a7da5e68d1bef04f34a2d5073d5ef114b",
    ),
    NamedModel(
        "mace-mdp",
        "organic molecules; dipoles and polarizabilities, with no energy",
        ASL,
        MaceRelease("https://raw.githubusercontent.com/Nilsgoe/MACE-MDP/main/models/MACE-MDP.model"),
        architecture=MaceClass("AtomicDielectricMACE"),
    ),
    NamedModel(
        "maceles-off-small",
        f"{_SPICE}; latent Ewald summation",
        CC_BY_NC,
        OwnRelease(f"{_LES_FIT}/MACELES-OFF/MACELES-OFF_small_converted.model"),
        architecture=MaceClass("MACELES"),
    ),
    NamedModel(
        "mace-off23-small",
        _SPICE,
        ASL,
        MaceRelease(f"{_MACE_OFF}/MACE-OFF23_small.model"),
        "165cce4cfec5a34b9c64d4ebf95de15d71106bb584b7291c8470f0749977c46f",
    ),
    NamedModel(
        "mace-off23-medium",
        _SPICE,
        ASL,
        MaceRelease(f"{_MACE_OFF}/MACE-OFF23_medium.model"),
        "4842c52ad210d6e1f84d6cf1ffa70fae25a7e0d755ed55cf223f43913f587db7",
    ),
    NamedModel(
        "mace-off23-large",
        _SPICE,
        ASL,
        MaceRelease(f"{_MACE_OFF}/MACE-OFF23_large.model"),
        "a29e397dbf3e7a24ac50a9b0dfc919bd5a62efa346f5895a6237b0950c1d76f4",
    ),
    NamedModel(
        "7net-0",
        _MPTRJ,
        MIT,
        WheelMember(_SEVENN, "sevenn/pretrained_potentials/SevenNet_0__11Jul2024/checkpoint_sevennet_0.pth"),
        "7052cb42b7b3be42b40b97fa0d21077a48c54b5548948fc4dcf346629f813c36",
    ),
    NamedModel(
        "7net-0_22may2024",
        _MPTRJ,
        MIT,
        WheelMember(_SEVENN, "sevenn/pretrained_potentials/SevenNet_0__22May2024/checkpoint_sevennet_0.pth"),
        "5d389fafd512e6ae2830d74d0b66ffc49a55d3832653ff8e7bf7f1343013c1d1",
    ),
    NamedModel(
        "7net-l3i5",
        _MPTRJ,
        MIT,
        WheelMember(_SEVENN, "sevenn/pretrained_potentials/SevenNet_l3i5/checkpoint_l3i5.pth"),
        "a7ff190d41efe5b8317a03d20a468e4036a1a3e64e0b14fdbab64ac3f4bfc09d",
    ),
    NamedModel(
        "7net-mf-0",
        "Materials Project; heads PBE and R2SCAN",
        MIT,
        WheelMember(_SEVENN, "sevenn/pretrained_potentials/SevenNet_MF_0/checkpoint_sevennet_mf_0.pth"),
        "81791329b37d445f46b531578c182c41792d98c7814222c9e5dde276402225fd",
    ),
    # These two were released before SevenNet changed its licence to MIT, and are not in its later wheels.
    NamedModel(
        "7net-mf-ompa",
        "OMat24, sAlex and MPtrj; heads mpa and omat24",
        GPL,
        SevenNetRelease(f"{_SEVENNET}/v0.11.0.cp/checkpoint_sevennet_mf_ompa.pth", "SevenNet_MF_ompa"),
        architecture=Architecture(layers=5, lmax=3, heads=2),
    ),
    NamedModel(
        "7net-omat",
        _OMAT,
        GPL,
        SevenNetRelease(f"{_SEVENNET}/v0.11.0.cp/checkpoint_sevennet_omat.pth", "SevenNet_omat"),
        architecture=Architecture(layers=5, lmax=3, heads=1),
    ),
    NamedModel(
        "7net-omni",
        _CROSS_DOMAIN,
        MIT,
        SevenNetRelease(f"{_SEVENNET}/v0.12.0.cp/checkpoint_sevennet_omni.pth", "SevenNet_omni"),
        "ca81bd3aac9fc2696c93dd386615f5a0fe41b92ab9ed7f69fa9526baaa9bab64",
    ),
    NamedModel(
        "7net-omni-i8",
        _CROSS_DOMAIN,
        MIT,
        SevenNetRelease(f"{_SEVENNET}/v0.12.1.cp/checkpoint_sevennet_omni_i8.pth", "SevenNet_omni_i8"),
        architecture=Architecture(layers=8, lmax=3, heads=13),
    ),
    NamedModel(
        "7net-omni-i12",
        _CROSS_DOMAIN,
        MIT,
        SevenNetRelease(f"{_SEVENNET}/v0.12.1.cp/checkpoint_sevennet_omni_i12.pth", "SevenNet_omni_i12"),
        "771543388f360d2762e09f62de685bfb85e9f637a06575f2545f03974d6f0522",
    ),
    NamedModel(
        "nequip-oam-s",
        _OAM,
        CC_BY,
        NequipNet(_NEQUIP, "mir-group/NequIP-OAM-S:0.1"),
        "63d4bafd872850a014fd21dedeea416b61173a17750dee0b2b8dd2b126f407aa",
    ),
    NamedModel(
        "nequip-oam-m",
        _OAM,
        CC_BY,
        NequipNet(_NEQUIP, "mir-group/NequIP-OAM-M:0.1"),
        "3b528d235a98d6daa582ab17d4bac44aa108659b8a69046ba8f4f51c257fb328",
    ),
    NamedModel(
        "nequip-oam-l",
        _OAM,
        CC_BY,
        NequipNet(_NEQUIP, "mir-group/NequIP-OAM-L:0.1"),
        "5d01a4fab228abb3cdb6ace0033f93993729956bca6a42234a2a8816825b9a0f",
    ),
    NamedModel(
        "nequip-oam-xl",
        _OAM,
        CC_BY,
        NequipNet(_NEQUIP, "mir-group/NequIP-OAM-XL:0.1"),
        "99c3799b28026f1ecf66c413292038a27a0749d4d4d7cd0b3a642f2e68df9e9c",
    ),
    NamedModel(
        "nequip-mp-l",
        _MPTRJ,
        CC_BY,
        NequipNet(_NEQUIP, "mir-group/NequIP-MP-L:0.1"),
        "dfbb68f6fab8d8135fc2be9c1cd92d468fe858254f2454fb891ea0da08dd6592",
    ),
    NamedModel(
        "allegro-oam-l",
        _OAM,
        CC_BY,
        NequipNet(_NEQUIP, "mir-group/Allegro-OAM-L:0.1"),
        "3f0d3ca7bb136d4c2ee76278170fcbe756436f037e16c673a86e2c57d271c64e",
    ),
    NamedModel(
        "allegro-mp-l",
        _MPTRJ,
        CC_BY,
        NequipNet(_NEQUIP, "mir-group/Allegro-MP-L:0.1"),
        "ccc412a2e46b70528235067d45baab2bcc8ca48fda85516529de6caa030eeb8b",
    ),
    NamedModel(
        "nequix-mp-1",
        _MPTRJ,
        MIT,
        NequixRelease(f"{_NEQUIX_MP}/nequix-mp-1.nqx"),
        "1647af8e627e1afa11e2bfadeab0797326513a521afd7dd01606a96f56783eee",
    ),
    NamedModel(
        "nequix-mp-1-pft",
        "MPtrj, PBE(+U); fine-tuned on phonons",
        MIT,
        NequixRelease(f"{_NEQUIX_MP}/nequix-mp-1-pft.nqx"),
        "a88aeaed71fd447572dc57af21d469207d7737b85a6dbb66f8c38156f175c5f1",
    ),
    # Upstream's address for this one misspells the name of the file in its repository.
    NamedModel(
        "nequix-mp-1-pft-no-cotrain",
        "MPtrj, PBE(+U); fine-tuned on phonons alone",
        MIT,
        NequixRelease(f"{_NEQUIX_MP}/nequix-mp-1-pft-nocotrain.nqx"),
        "c191f7208e15f7caf8cc5c1202444652f301fed2f41d85f9a8080af3843ef308",
    ),
    NamedModel(
        "nequix-omat-1",
        _OMAT,
        MIT,
        NequixRelease(f"{_NEQUIX_OMAT}/nequix-omat-1.nqx"),
        "2d0802ae7f5915cb488c44d25649d98404a103697e6500abb40f515e003a46a6",
    ),
    NamedModel(
        "nequix-oam-1",
        _OAM,
        MIT,
        NequixRelease(f"{_NEQUIX_OMAT}/nequix-oam-1.nqx"),
        "6a43475eaeb32a7a049f36c1306d78aa1e7a17e8af37aeda7901c8fec0ca845c",
    ),
    NamedModel(
        "nequix-oam-1-pft",
        f"{_OAM}; fine-tuned on phonons",
        MIT,
        NequixRelease(f"{_NEQUIX_OMAT}/nequix-oam-1-pft.nqx"),
        "4ce693d68886512aab50c84ea2400efd68163e11155f7c7babe98e695177e809",
    ),
    *(
        NamedModel(name, f"{_CROSS_DOMAIN}; {_UNCHECKED}", FAIR, HubFile("facebook/UMA", f"checkpoints/{name}.pt"))
        for name in ("uma-s-1p1", "uma-m-1p1", "uma-s-1p2", "uma-s-1p2p1")
    ),
    *(
        NamedModel(name, f"{about}; {_UNCHECKED}", FAIR, HubFile("facebook/UMA", f"checkpoints/{name}.pt"))
        for name, about in (
            ("uma-s-1p2p1-ft-d4rev", "molecules, wB97M-D4rev; reads charge and spin"),
            ("uma-s-1p2p1-ft-r2scan", "MAD-1.6, r2SCAN"),
        )
    ),
    *(
        NamedModel(
            f"esen-sm-{part}-odac25",
            f"ODAC25 ({part}), adsorption in MOFs; {_UNCHECKED}",
            FAIR,
            HubFile("facebook/ODAC25", f"checkpoints/esen_sm_odac25_{part}.pt"),
        )
        for part in ("filtered", "full")
    ),
    NamedModel(
        "esen-sm-conserving-all-omol",
        f"OMol25, wB97M-V; reads charge and spin; {_UNCHECKED}",
        FAIR,
        HubFile("facebook/OMol25", "checkpoints/esen_sm_conserving_all.pt"),
    ),
    NamedModel(
        "esen-sm-conserving-all-oc25",
        f"OC25, solid-liquid interfaces; {_UNCHECKED}",
        FAIR,
        HubFile("facebook/OC25", "checkpoints/esen_sm_conserve.pt"),
    ),
]
MODELS = {model.name: model for model in _ALL}

# Upstream's own spellings, in lower case. MACE's "small", "medium" and "large" each stand for two models.
ALIASES = {
    "7net-0_11jul2024": "7net-0",
    "7net-0_11july2024": "7net-0",
    "small-0b": "mace-mp-0b-small",
    "medium-0b": "mace-mp-0b-medium",
    "small-0b2": "mace-mp-0b2-small",
    "medium-0b2": "mace-mp-0b2-medium",
    "large-0b2": "mace-mp-0b2-large",
    "medium-0b3": "mace-mp-0b3-medium",
    "medium-mpa-0": "mace-mpa-0-medium",
    "small-omat-0": "mace-omat-0-small",
    "medium-omat-0": "mace-omat-0-medium",
    "mh-0": "mace-mh-0",
    "mh-1": "mace-mh-1",
    **{f"polar-1-{size}": f"mace-polar-1-{size}" for size in "sml"},
    "maceles-off": "maceles-off-small",
    **{f"nequip.net:{each.source.model_id}".lower(): each.name for each in _ALL if isinstance(each.source, NequipNet)},
}
