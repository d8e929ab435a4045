Name: salt
Version: %{salt_version}
Release: 0
Summary: A stand-in
License: none
AutoReqProv: no
Requires: pciutils openssl which
Requires(pre): /usr/sbin/groupadd /usr/sbin/useradd /usr/sbin/usermod
%description

%package minion
Summary: A stand-in
AutoReqProv: no
Requires: salt = %{version}-%{release}
%description minion

%install
mkdir -p %{buildroot}
cp -al %{staged}/common/. %{staged}/minion/. %{buildroot}

%pre
# Like the official package, it rewrites an account that is already called salt.
groupadd --force --system salt
getent passwd salt >/dev/null || useradd --system --gid salt --shell /usr/sbin/nologin salt
usermod --home /opt/saltstack/salt --gid salt salt

%pre minion
# Like some official builds, an upgrade leaves the minion stopped.
[ "$1" = 1 ] || systemctl stop salt-minion || :

%post minion
[ "$1" != 1 ] || systemctl --no-reload preset salt-minion || :

%preun minion
[ "$1" != 0 ] || systemctl disable --now salt-minion || :

%postun minion
# On an rpm system, systemd's own package does this.
systemctl daemon-reload || :

%files
/opt/saltstack
%exclude /opt/saltstack/salt/salt-minion
/usr/bin/salt-call
/usr/bin/salt-pip
%config(noreplace) /etc/logrotate.d/salt

%files minion
/opt/saltstack/salt/salt-minion
/usr/bin/salt-minion
/usr/lib/systemd/system/salt-minion.service
%dir /etc/salt
%config(noreplace) /etc/salt/minion
/etc/salt/minion.d
/etc/salt/pki
