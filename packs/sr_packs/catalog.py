"""The built-in models, each pinned to a commit."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class BuiltIn:
    repo: str
    revision: str
    description: str
    # SHA-256 by file. A d3 repository also lists its digests itself, in the pinned commit's manifest.
    digests: dict[str, str] = field(default_factory=dict)
    model_sha256: str | None = None
    licence: str = "Apache-2.0"  # Stated here, because pinning hides the model's card.


# All twelve Vela 1.0 models have these two files in common.
_VELA_TOKENIZER_FILES = {
    "special_tokens_map.json": "6e3204c5a4004719c185007a745d1940471a6fb02521cfa0a00306dbb6bc5903",
    "tokenizer_config.json": "74a259bb1a3811a7e3028adcd07a65765d866d5e66e0e883f0994ccfa67e8455",
}


def _vela(
    name: str, revision: str, description: str, files: dict[str, str], model_sha256: str | None = None
) -> BuiltIn:
    repo = f"vllm-sr/Vela-1.0-Encoder-307M-{name}"
    return BuiltIn(repo, revision, description, files | _VELA_TOKENIZER_FILES, model_sha256)


_FLAN_TOKENIZER = "fe2ebbbbde2985be723e0ce18217853e4020c5e9d35bd07be2c27ab9d3ead57a"

BUILT_IN = (
    BuiltIn(
        "vllm-sr/d3-edge",
        "18d61df78684675463af9ae732872478845c5a79",
        "decisions, 0.6B parameters: the model to deploy on a CPU",
        {
            "MODEL_MANIFEST.json": "2eb3066c44c11555eef253c7f4f3c749e4e6f88863b2dcd1268b276c7b89611c",
            "config.json": "5e529d9aea2f8d387750acf5b02cc32a47d7e87dc65d6d008fba98e5d15acc4d",
            "decision_config.json": "30b6095b945d5a93697868afdf9be9123ea892085fbaff3078112c48da20dc6b",
            "model.safetensors.index.json": "7d3951baba643a2c4fe2263d8602ef37b1c1f804b58949a5469449da6a588b03",
            "model-00001-of-00001.safetensors": ("91bb8618450a7f628f1432bbced76bc19ee7346c93d191a228fdd33c25a57a9d"),
            "preprocessor_config.json": "27225450ac9c6529872ee1924fcb0962ff5634834f817040f444118116f4e516",
            "readout.safetensors": "de33d5dc795bbd77168e40bfadc340cca9b9f163b88744c10e1a788f4e166d3d",
            "tokenizer.json": "5f9e4d4901a92b997e463c1f46055088b6cca5ca61a6522d1b9f64c4bb81cb42",
            "tokenizer_config.json": "49e2b6e395f959f077f1e992b338919c0d4a9732fc6e613995e06557f843500c",
        },
    ),
    BuiltIn("vllm-sr/d3-lite", "a8d25a91ef75552803f7009d25b7bd435991abd9", "decisions, 0.9B parameters"),
    BuiltIn("vllm-sr/d3-nano", "3aeb1c22a5632aac72353c36b3d0111c40e7dbf4", "decisions, 2.2B parameters"),
    BuiltIn("vllm-sr/d3-mini", "a475367de0d8133a3c1a2a0dc12303d89cfa2ab4", "decisions, 4.5B parameters"),
    BuiltIn(
        "vllm-sr/vela3-fast",
        "7cbefd4b92b57234bd0ffb9872451e81abcdac79",
        "decisions and spans, 1.5B parameters with its adapters",
        {
            "config.json": "a85b358ac11b71d780deb09e8a082efddc67938a2eb4fc16d68d8ae888c69d14",
            "vela3_config.json": "ee5088605aa5151210fbc12e3f6ee0c9a382dddf90d3a43ac606c0df305d9ff2",
            "router_questions.json": "5126f841279211df70ab027b6c124187dd444e22dbd10202f4e17de96ad432d5",
            "tokenizer.json": "38734bb17ef19f84c67b5eb5692bea19801ffd02cb5c5ffc11429e76b0242e08",
            "model.safetensors": "2294745881d9a01b7d049133b57e5fed2aec6ae1d34ef1ab9fa16f047fc35c8e",
            "router_adapter.safetensors": "30c7f350bcc4060b302b26f57d73c965da8e8b75509c1262ae953942b11adac8",
            "domain_adapter.safetensors": "1aa3f1fdf590a369ba23ebf2b2b5896a0673a007b19597cfc6e7ca3a77cb067c",
            "factcheck_adapter.safetensors": "fd90e966d466177e4bd2db7701372a98990d34dc9eccc9ec871113c929039b3b",
            "feedback_df_adapter.safetensors": "c1d7e153fa6be7cd9aa704cd57077596d23949ea0beb9d6650cc3216021cffbb",
            "span_adapter.safetensors": "15eb0f11e4261bc6f54e4a6a6cc15951575a510dd1d0bd598e6a6d7a15800fd8",
            "span_sets_adapter.safetensors": "73c904acf7a765a38fd793b0d5d9d02633f9c5938620c9e063063aa1458cf006",
            "evidence_adapter.safetensors": "8aeda02d53ca0f29b1888c567b0e7199dd15ceea0b77faa26448f293840ac774",
            "ner_adapter.safetensors": "387f409c7f954e696c2d95f6b85829e84e6ea8ad52128f2cf1340f7ee7045f8a",
            "relation_adapter.safetensors": "a448606d98c5f0c5e0e3249ac00465c69f58fa6995555b344e6c1d89b99c4d46",
        },
        model_sha256="5b6858010269f2ce83ee59fdb94b920fac550741970dc045b4b479b86bb6cf92",
    ),
    BuiltIn(
        "google/flan-t5-base",
        "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2",
        "decisions, 0.25B parameters: the starter, a small English stand-by",
        {
            "config.json": "7c1853dbfa0e4aac093eb109a358b6ab25fe86b7c15185a91322f0ed26f0f940",
            "model.safetensors": "1dfb70afdcedceb9f9fae2f9b68e004ad934361fb35b9b2bd50b45ea90790fc8",
            "tokenizer.json": _FLAN_TOKENIZER,
        },
    ),
    BuiltIn(
        "google/flan-t5-small",
        "0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab",
        "decisions, 0.08B parameters: for tests",
        {
            "config.json": "439aa0fecf5a5546a1def68b1fc45e538e2c94528ce805378daf091e2bf6e4de",
            "model.safetensors": "495fa51e204676f1a857a9fc13c4c89f3f5ba9f480b898cebca02add25e6d749",
            "tokenizer.json": _FLAN_TOKENIZER,
        },
    ),
    _vela(
        "Domain",
        "f6354f54adcf38770f635ad903be2b00577f6c11",
        "classify: the subject of a request, among 14",
        {
            "config.json": "2741d5ac33b7c56fd3c716e6b434e4616d6f0d943b9f0634fbf3bb1e7dd8cafd",
            "model.safetensors": "be89c0202dc630796e0487b2cb661103782fc2d8aa181a8f92bd67b697d089a4",
            "tokenizer.json": "609d8f4c067cd3950f88594c5a802616cea245823836ef5848ee4fc40aab5b6f",
        },
        model_sha256="ce836f431e224e2c8134b5b8be60236bccaf5eb900c848701bf99c65a950f826",
    ),
    _vela(
        "Guard",
        "087f9e401012df839c83717b746967ac7aebfa3e",
        "classify: jailbreak attempts",
        {
            "config.json": "fb5e4c914262269aa4c9d6f27901cd307ea802c985be4e02270af315f9ff2e17",
            "model.safetensors": "2d5c574b95c21450747311362ac95c6868e44b8d4f486aaab64d4cc6f408fd55",
            "tokenizer.json": "609d8f4c067cd3950f88594c5a802616cea245823836ef5848ee4fc40aab5b6f",
        },
        model_sha256="5964044e44330e637ad28416ac2d4ef462fe5c988a0f8d65d2df2f984aa298fd",
    ),
    _vela(
        "Safety",
        "6e70e725a5f4d86da10f5be5e4dfd1da0358bb85",
        "classify: safe or unsafe",
        {
            "config.json": "ace5f335464763f3314892e4df5446fd60d0265803dfe27b3f91bbd64f197ff8",
            "model.safetensors": "75523d448d0fd6a33cc2377967ef09f8798b3a52e789de6c569c89f9efc51050",
            "tokenizer.json": "22fd4a60565f25fee8ebd2866aab07456dd46cbbeb45eaf506529ed8451ee58f",
        },
    ),
    _vela(
        "Shield",
        "a981a99eeb05a2859b88b5cee9af4352897ec4ec",
        "classify: safe or unsafe",
        {
            "config.json": "ace5f335464763f3314892e4df5446fd60d0265803dfe27b3f91bbd64f197ff8",
            "model.safetensors": "ab3b50dfa0e8d646e70813ed13cad2739d4a5a8d0cc84ed18889fcf802d25755",
            "tokenizer.json": "3eb3326c920a4d2d8c4ceadb85f8fddd6e4b1c953eed79366817fd169f905378",
        },
    ),
    _vela(
        "FactCheck",
        "99ede1aba1563e59e416f744d25b3f6b7e9d8274",
        "classify: whether facts need checking",
        {
            "config.json": "626b677d5ec948f26aab5f401eecc634f9c9b91a2bebc24c2bdd1e3a74d619a7",
            "model.safetensors": "5c946063aab3bbe1defcb0e7697d4275e652c1dc74f1b4d6789d681fd9899739",
            "tokenizer.json": "22fd4a60565f25fee8ebd2866aab07456dd46cbbeb45eaf506529ed8451ee58f",
        },
    ),
    _vela(
        "Feedback",
        "47434a7fd7c245c0c7c17564a000b3c56ccfec41",
        "classify: a user's reaction to an answer",
        {
            "config.json": "e8cc253fee3fdd6c27d9d446d6200ca8a12d1c64741ea7ea976df2f9bc6c5969",
            "model.safetensors": "13aec07f51e257e8deb4208855bb9f0754ac368aeb674e6a12f82427d3f15dde",
            "tokenizer.json": "22fd4a60565f25fee8ebd2866aab07456dd46cbbeb45eaf506529ed8451ee58f",
        },
    ),
    _vela(
        "Modality",
        "5384b8997e3cbb79ca3a670e869577f4e4f4997e",
        "classify: whether text or a picture is wanted",
        {
            "config.json": "c82b9723eefe61051db8f65b50a4ab69efd3ee2bdd5ea88f80d2a42460594742",
            "model.safetensors": "27d50c59a94e118643a2a53e47aa08ef9f7c3e0f5b1fb5b1f43a5f46ad134d2b",
            "tokenizer.json": "609d8f4c067cd3950f88594c5a802616cea245823836ef5848ee4fc40aab5b6f",
        },
    ),
    _vela(
        "Hazard",
        "5dd25f2cc3c98f338e6a79b667662d60f936a28d",
        "classify: a score for each of 12 hazards",
        {
            "config.json": "d43f6168eccfcc96cde59b6a7578653f07060c6525cd4a9c49b049d94faa824d",
            "model.safetensors": "01c044a3fff1e2d6b3a12a90e2847e714184884931b610a2108407f5d84213f2",
            "operating_point.json": "e79a78f48bf45eb38e3f5402de3b3b18eeaa822e00b42b3640bf471276290de5",
            "tokenizer.json": "22fd4a60565f25fee8ebd2866aab07456dd46cbbeb45eaf506529ed8451ee58f",
        },
    ),
    _vela(
        "PII",
        "6d3300c4bd7975f30a664503f6c725cf1fbbad48",
        "classify: spans of personal data",
        {
            "config.json": "79eca4e6ab4563c983380ded17bbf66eae16c017b5a4df050de61bb8fb9c9855",
            "model.safetensors": "79053320ba936f78e0b870f70e21b334c749ca19bb91e6d5b95cda3400f358aa",
            "tokenizer.json": "609d8f4c067cd3950f88594c5a802616cea245823836ef5848ee4fc40aab5b6f",
        },
        model_sha256="f4fd4a1d9993954a15e8ec5df4de5f70ae717f39f89156ffa2fd989e90697dbb",
    ),
    _vela(
        "Halu",
        "ca87531211e414ac21c641b2faa8b8e21619de8f",
        "classify: spans that a context does not support",
        {
            "config.json": "69af1ca2e384fab95b30f2660f624e8febfa126a1f7aabef8669679727c3cfd2",
            "model.safetensors": "0f51bf4a6e1462e88733c36e1e59fa96c1188c8c470de7829b51c95298247be6",
            "operating_point.json": "eabd44bed728779ed89afdefbc7f42864daa87aca8ace7dc24fd207b40094a5c",
            "tokenizer.json": "0be5487f39c5ddc334beb659aa180e4d8a347293bc21a5d85df7ec1674cc4c8c",
        },
    ),
    _vela(
        "Embedding",
        "1e57cebf5a7b7fec6e6973f05bbca97c5cca4436",
        "embeddings, with early exits",
        {
            "1_Pooling/config.json": "6401a8eeaeca1f1fe2b1b46be987dcf2ee6085ec73f7d2263318ffc191dd91d3",
            "config.json": "8ac04bd0a7c651189ffd749bae3482551aac6c20e7fc3e09a4a795df228882ed",
            "model.safetensors": "42a1761bfd1831661d073729f8d04657bb11f543b233b951d2f4e5db581ece64",
            "modules.json": "21ddb3037a55ebf4549eb5c1dc44c3f28f10b56ec7f1335c92fd90e5b30d88ac",
            "tokenizer.json": "609d8f4c067cd3950f88594c5a802616cea245823836ef5848ee4fc40aab5b6f",
        },
        model_sha256="163812d40a9eddd55fe9430111d2f36a81c0a3a6fa42c8e80393c551187a6ce1",
    ),
    _vela(
        "Reranker",
        "a388e41cbbd5dc5f16b6389fa76d0b8b8a38a8bf",
        "rerank, with early exits",
        {
            "classification_heads.safetensors": "138d8192a406367da628fba41fe6227f237b982038e09686148dd4d56b4cef5d",
            "config.json": "5ba550d725efc4bfff1737546c4e3efc9eae67a49e2ce213bbaf78b00e41b1c8",
            "matryoshka_config.json": "69bca4f7672b045bda1ceeb9f989e559164971797b0e0d6a5f48ca7f8631454c",
            "model.safetensors": "582a6aaf7eeb71a03246a9b42be2a221f82e9b5d0a173570d3eeab8118f1662d",
            "tokenizer.json": "609d8f4c067cd3950f88594c5a802616cea245823836ef5848ee4fc40aab5b6f",
        },
        model_sha256="ee533204062166c6c0494a4fec56f935e4ef3b071bc245f5d8fbb2517e38675d",
    ),
    BuiltIn(
        "vllm-sr/Vela-1.0-Omni-Nano",
        "2ff2d66385dbdd661a560ec3e8bcb45a0527d92e",
        "embeddings of text, images and audio, 0.16B parameters",
        {
            "config.json": "ebd558ac77fa99b721b2f2c5d07e6d19c6aa1cc516c12df2900077ce937e78a3",
            "model.safetensors": "d5aa7f00e217bd4fd5314140a3603b9a873636320c8d09732a14f79f4cb0667e",
            "components/text/config.json": "419ef27bf56a60adc670c50610f8099c64b23e4a1912f4ee7e321139518569b2",
            "components/text/tokenizer.json": "d241a60d5e8f04cc1b2b3e9ef7a4921b27bf526d9f6050ab90f9267a1f9e5c66",
            "components/image/config.json": "c2b09e8c0a60f3405d3e53897358a8a373bc4286234f30fcc9324d065fc13728",
            "components/image/preprocessor_config.json": "5a0e5062d04603dc0e5eff01440f6bebfc66d396f9ca16e0128b31c5730cafc5",
            "components/audio/config.json": "372c430053183035fb9d2d7079482f10053b6ff7d7367525ada9fdeead8adeac",
            "components/audio/preprocessor_config.json": "9b5cd03a36fbb8a627c64d98a5b5b126ead95a77720723944487311f0110b666",
            "components/audio_clap/config.json": "9efb9557bc804f2ca6e394486af2e45dfed0b18554909735a99c6220b84e4288",
            "components/audio_clap/preprocessor_config.json": "9739f58296aa6f9ac18008fd0150fb2649bc554985fbde86d0a4041c882ac753",
        },
    ),
    BuiltIn(
        "vllm-sr/Vela-1.0-Omni-Mini",
        "801bae3ad28df6891408f0e0441c676b30e132e3",
        "embeddings of text, images and audio, 1.4B parameters",
        {
            "config.json": "914dfe932755d72a3392e25dcd93169775a43d8bd341d99add79695dba9ac509",
            "model.safetensors": "e8d8a5672405f7013138a411bf57bd402c59bafa9583fa91d1e15f70e0bf1117",
            "components/text/config.json": "b5bf1f51fc45be473a54718cef92448d90a1be001bf9b9a44b8c7f10a19feaa9",
            "components/text/tokenizer.json": "def76fb086971c7867b829c23a26261e38d9d74e02139253b38aeb9df8b4b50a",
            "components/image/config.json": "73477b47ae9a395f008f993ebd8fb5c16ce0b5e8419ffdf2f5b2183b260f9cff",
            "components/image/preprocessor_config.json": "fb2817d3523ca3b666c859f15320c7138416bc38ffc515e2963f78c868c51c90",
            "components/audio/config.json": "f7d84d1a366f82beb8aef034bf014022d72e58f6f44fb25e5d92d80229353c09",
            "components/audio/preprocessor_config.json": "9b5cd03a36fbb8a627c64d98a5b5b126ead95a77720723944487311f0110b666",
            "components/audio_clap/config.json": "9efb9557bc804f2ca6e394486af2e45dfed0b18554909735a99c6220b84e4288",
            "components/audio_clap/preprocessor_config.json": "9739f58296aa6f9ac18008fd0150fb2649bc554985fbde86d0a4041c882ac753",
        },
    ),
    BuiltIn(
        "Qwen/Qwen3-Embedding-0.6B",
        "97b0c614be4d77ee51c0cef4e5f07c00f9eb65b3",
        "embeddings, 0.6B parameters",
        {
            "1_Pooling/config.json": "37bf193fa101f19101bfad9c31d3eb0f786e247b7b1e5cb7f007d730eed1ddbd",
            "config.json": "b5bf1f51fc45be473a54718cef92448d90a1be001bf9b9a44b8c7f10a19feaa9",
            "config_sentence_transformers.json": "10667c72ddb772627bf1780cb7f86af8e2ae0032b8c243c731172064105c6961",
            "model.safetensors": "0437e45c94563b09e13cb7a64478fc406947a93cb34a7e05870fc8dcd48e23fd",
            "modules.json": "84e40c8e006c9b1d6c122e02cba9b02458120b5fb0c87b746c41e0207cf642cf",
            "tokenizer.json": "def76fb086971c7867b829c23a26261e38d9d74e02139253b38aeb9df8b4b50a",
            "tokenizer_config.json": "253153d0738ceb4c668d2eff957714dd2bea0b56de772a9fdccd96cbf517e6a0",
        },
    ),
)


def built_in(repo: str) -> BuiltIn | None:
    return next((model for model in BUILT_IN if model.repo.lower() == repo.lower()), None)
