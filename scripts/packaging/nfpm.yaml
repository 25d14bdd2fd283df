# package.sh runs nfpm in a folder that install.sh has filled.
name: mmgate
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: net
priority: optional
maintainer: ${MAINTAINER}
license: MIT
description: |-
  gateway for Telegram's MTProto proxy protocol, TCP and UDP
  mmgate finds the user of each MTProto handshake, holds users to their limits,
  and carries them to Telegram or to workers that see the client's own address.
  It also replaces nginx's stream module and go-mmproxy.
overrides:
  deb:
    depends:
      - systemd | systemd-sysusers
      - systemd | systemd-tmpfiles
  rpm:
    depends:
      - systemd
rpm:
  buildhost: localhost
recommends:
  - ca-certificates
contents:
  - src: usr
    dst: /usr
    type: tree
scripts:
  postinstall: postinst.sh
  preremove: prerm.sh
  postremove: postrm.sh
