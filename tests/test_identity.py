"""Writers that Envoy itself authenticates."""

import datetime
import json
import ssl

import jwt
import pytest
import tags
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from programs import client, own_envoy
from stores import KEYS, collection

TYPES = "type.googleapis.com/envoy.extensions"
SECRET = b"s" * 32
WORKLOAD = "spiffe://acme.example/agent"


@pytest.fixture
def signed_writer(chroma, backend, tmp_path):
    """Writes a record through an Envoy that `edit` has changed, and gives the tag's writer."""

    def write(identity, edit, scheme="http", **options):
        raw = collection(chroma)
        settings = {"protocol": "chroma", "memory": {"writer": identity}}
        path = f"/api/v2/tenants/{raw.tenant}/databases/{raw.database}/collections/{raw.id}/add"
        with (
            own_envoy(
                tmp_path, chroma.port, backend.port, KEYS, settings=settings, edit=edit
            ) as gate,
            client(gate.port, **options) as http,
        ):
            body = {"ids": ["a"], "embeddings": [[1, 2]]}
            http.post(f"{scheme}://127.0.0.1:{gate.port}{path}", json=body).raise_for_status()
        return raw.get()["metadatas"][0]["toolgate_tag"].split(".")[2]

    return write


def test_a_verified_jwt_claim(signed_writer):
    def edit(_, manager):
        keys = json.dumps({"keys": [{"kty": "oct", "alg": "HS256", "k": tags.encode(SECRET)}]})
        provider = {"local_jwks": {"inline_string": keys}, "payload_in_metadata": "token"}
        config = {
            "@type": f"{TYPES}.filters.http.jwt_authn.v3.JwtAuthentication",
            "providers": {"users": provider},
            "rules": [{"match": {"prefix": "/"}, "requires": {"provider_name": "users"}}],
        }
        manager["http_filters"].insert(0, {"name": "jwt", "typed_config": config})

    headers = {"authorization": f"Bearer {jwt.encode({'sub': 'ana'}, SECRET)}"}
    identity = {"jwt": {"payload": "token", "claim": "sub"}}
    assert signed_writer(identity, edit, headers=headers) == tags.encode(b"user:ana")


def test_a_client_certificate(signed_writer, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name, day = x509.Name.from_rfc4514_string("CN=agent"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.UniformResourceIdentifier(WORKLOAD)])
    pem = serialization.Encoding.PEM
    agent = (
        builder.add_extension(names, critical=False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "agent.pem").write_bytes(agent + secret)
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    context.load_cert_chain(tmp_path / "agent.pem")

    def edit(chain, _):
        own = {
            "inline_string": authority.issue_cert("127.0.0.1")
            .private_key_and_cert_chain_pem.bytes()
            .decode()
        }
        config = {
            "@type": f"{TYPES}.transport_sockets.tls.v3.DownstreamTlsContext",
            "require_client_certificate": True,
            "common_tls_context": {
                "tls_certificates": [{"certificate_chain": own, "private_key": own}],
                "validation_context": {"trusted_ca": {"inline_string": agent.decode()}},
            },
        }
        chain["transport_socket"] = {"name": "tls", "typed_config": config}

    assert signed_writer("peer", edit, "https", verify=context) == tags.encode(
        f"peer:{WORKLOAD}".encode()
    )
