# scripts/package.sh defines `release_version`, `glibc` and `tree`.
Name: telecl-server
Version: %{release_version}
Release: 1
Summary: Serve this machine's OpenCL devices to other machines
License: Unspecified
AutoReqProv: no
Requires: glibc >= %{glibc}, libgcc, libOpenCL.so.1()(64bit)
Requires(pre): /usr/sbin/useradd
# An earlier systemd, such as RHEL 7's, cannot run the unit.
Conflicts: systemd < 239

%description
The TeleCL daemon. Each client has a sandboxed worker, and gets in over TLS
with an invite from "telecld invite".

%install
cp -a "%{tree}/." "%{buildroot}"

%pre
getent group telecl >/dev/null || groupadd --system telecl
getent passwd telecl >/dev/null || useradd --system --gid telecl --home-dir /var/lib/telecl --shell /sbin/nologin telecl
for group in render video; do
  if getent group $group >/dev/null; then usermod --append --groups $group telecl; fi
done

# The argument is 1 on a first install. An upgrade leaves a disabled service disabled, and a stopped one stopped.
%post
install -d -o telecl -g telecl -m 0700 /var/lib/telecl
if [ "$1" = 1 ] && command -v systemctl >/dev/null; then systemctl --quiet enable telecld.service; fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  if [ "$1" = 1 ]; then systemctl start telecld.service; else systemctl try-restart telecld.service; fi || true
fi

%preun
[ "$1" = 0 ] || exit 0
if command -v systemctl >/dev/null; then systemctl --quiet disable telecld.service; fi
if [ -d /run/systemd/system ]; then systemctl stop telecld.service; fi

# The state directory outlives the package, since every invite depends on its key.
%postun
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi

%files
%dir /etc/telecl
%config(noreplace) /etc/telecl/telecld.toml
/usr/bin/telecld
/usr/lib/systemd/system/telecld.service
/usr/share/bash-completion/completions/*
/usr/share/doc/telecl-server
/usr/share/fish/vendor_completions.d/*
/usr/share/man/man1/*
/usr/share/zsh/site-functions/*
