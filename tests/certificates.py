"""Makes certificates for the servers and clients that tests run on loopback."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Certificate:
    """A certificate and its key, written to `NAME.crt` and `NAME.key` in a folder.

    It is an authority unless it has `hosts`, and it signs itself unless it has an `issuer`. Like the certificates of
    older clusters, it has no key identifier.
    """

    def __init__(self, folder, name, issuer=None, hosts=()):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        self.file = folder / f"{name}.crt"
        self.key_file = folder / f"{name}.key"

        issuer = issuer or self
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=issuer.name,
            subject_name=self.name,
            public_key=self.key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=1),
        )
        builder = builder.add_extension(x509.BasicConstraints(ca=not hosts, path_length=None), critical=True)
        if hosts:
            names = [_alternative_name(host) for host in hosts]
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)

        self.file.write_bytes(builder.sign(issuer.key, hashes.SHA256()).public_bytes(PEM))
        self.key_file.write_bytes(
            self.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )

    def for_a_server(self, clients_of=None):
        """Make a server's TLS context. With `clients_of`, clients need a certificate from that authority."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.file, self.key_file)
        if clients_of:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(clients_of.file)
        return context


def _alternative_name(host):
    is_ip_address = host[0].isdigit()
    return x509.IPAddress(ip_address(host)) if is_ip_address else x509.DNSName(host)
