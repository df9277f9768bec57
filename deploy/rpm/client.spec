# scripts/package.sh defines `release_version`, `glibc` and `tree`.
Name: telecl-client
Version: %{release_version}
Release: 1
Summary: Use the OpenCL devices of other machines
License: Unspecified
AutoReqProv: no
Requires: glibc >= %{glibc}, libgcc, libOpenCL.so.1()(64bit)

%description
An OpenCL driver whose devices are on TeleCL servers, and the telecl command.
Programs need no change, and this machine needs no GPU.

%install
cp -a "%{tree}/." "%{buildroot}"

%files
%config(noreplace) /etc/OpenCL/vendors/telecl.icd
/usr/bin/telecl
/usr/lib/telecl
/usr/share/bash-completion/completions/*
/usr/share/doc/telecl-client
/usr/share/fish/vendor_completions.d/*
/usr/share/man/man1/*
/usr/share/zsh/site-functions/*
