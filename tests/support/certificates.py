"""A certificate authority, made anew for each run."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from dicom_io.network.tls import Credentials

_PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, folder):
        self._folder, self._name = folder, _named(folder.name)
        self._key, self._issued_key = (rsa.generate_private_key(65537, 2048) for _ in range(2))
        self.path = folder / "authority.pem"
        self._write(self.path, self._name, self._key, 365, x509.BasicConstraints(True, None))

    def issue(self, name, *, days=365, host="127.0.0.1", password=""):
        certificate, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        names = [x509.IPAddress(ip_address(host)) if host[0].isdigit() else x509.DNSName(host)]
        self._write(
            certificate, _named(name), self._issued_key, days, x509.SubjectAlternativeName(names)
        )
        lock = serialization.NoEncryption()
        if password:
            lock = serialization.BestAvailableEncryption(password.encode())
        key.write_bytes(
            self._issued_key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, lock)
        )
        return Credentials(certificate, key, self.path, password)

    def _write(self, path, subject, key, days, extension):
        now = datetime.now(UTC)
        valid = now - timedelta(days=10), now + timedelta(days=days)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), *valid
        )
        signed = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        path.write_bytes(signed.public_bytes(_PEM))


def as_settings(own):
    return {"certificate": own.certificate, "key": own.key, "trusted": own.trusted}


def for_dcmtk(own):
    return ["+tls", own.key, own.certificate, "+cf", own.trusted]


def for_orthanc(own):
    return {
        "DicomTlsEnabled": True,
        "DicomTlsCertificate": str(own.certificate),
        "DicomTlsPrivateKey": str(own.key),
        "DicomTlsTrustedCertificates": str(own.trusted),
    }


def _named(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
