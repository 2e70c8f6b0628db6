#include "probes/names/cgroup_name.h"
#include "tests/unit/unit.h"

#define SHORT "4f1c0a9b7d3e"
#define ID SHORT "0123456789abcdef0123456789abcdef0123456789abcdef0123"
#define POD "0a1b2c3d-1111-2222-3333-444455556666"
#define POD_SLICE "kubepods-burstable-pod0a1b2c3d_1111_2222_3333_444455556666.slice"

static const struct {
	const char *path, *unit, *container_id, *pod_uid;
} cases[] = {
	{ "/", "", "", "" },
	{ "/init.scope", "init.scope", "", "" },
	{ "/system.slice", "", "", "" },
	{ "/system.slice/nginx.service", "nginx.service", "", "" },
	{ "/system.slice/systemd-udevd.service/udev", "systemd-udevd.service", "", "" },
	{ "/system.slice/system-postgresql.slice/postgresql@15-main.service", "postgresql@15-main.service",
	  "", "" },
	{ "/system.slice/worker-1.service", "worker-1.service", "", "" },
	{ "/system.slice/system-sshd.slice/sshd@7-10.0.0.1:22-10.0.0.2:5151.service", "sshd@.service", "",
	  "" },
	{ "/system.slice/run-r8f3a0c5e2b1d4e6f9a7b8c9d0e1f2a3b.scope", "run.scope", "", "" },
	{ "/system.slice/run-u57.service", "run.service", "", "" },
	{ "/system.slice/run-p812-i813.scope", "run.scope", "", "" },
	{ "/user.slice/user-1000.slice/session-42.scope", "session.scope", "", "" },
	{ "/user.slice/user-1000.slice/session-c3.scope", "session.scope", "", "" },
	{ "/user.slice/user-1000.slice/user@1000.service/app.slice/sync.service", "sync.service", "", "" },
	{ "/user.slice/user-1000.slice/user@1000.service/app.slice/vte-spawn-" POD ".scope",
	  "vte-spawn.scope", "", "" },
	{ "/system.slice/docker-" ID ".scope", "", SHORT, "" },
	{ "/system.slice/docker-" ID ".scope/system.slice/inner.service", "", SHORT, "" },
	{ "/docker/" ID, "", SHORT, "" },
	{ "/system.slice/containerd.service/" POD_SLICE ":cri-containerd:" ID, "", SHORT, POD },
	{ "/kubepods.slice/kubepods-burstable.slice/" POD_SLICE "/cri-containerd-" ID ".scope", "", SHORT,
	  POD },
	{ "/kubepods.slice/kubepods-burstable.slice/" POD_SLICE "/crio-" ID ".scope/container", "", SHORT,
	  POD },
	{ "/kubepods.slice/kubepods-burstable.slice/" POD_SLICE "/crio-conmon-" ID ".scope",
	  "crio-conmon.scope", "", POD },
	{ "/kubepods/besteffort/pod" POD "/" ID, "", SHORT, POD },
	{ "/kubepods/pod0123456789abcdef0123456789abcdef/crio-" ID, "", SHORT,
	  "0123456789abcdef0123456789abcdef" },
	{ "/user.slice/user@1000.service/user.slice/libpod-" ID ".scope/container", "", SHORT, "" },
	{ "/machine.slice/libpod-conmon-" ID ".scope", "libpod-conmon.scope", "", "" },
	{ "/docker/" ID "0", "", "", "" },
	{ "/lxc.payload.web-1", "", "web-1", "" },
	{ "/lxc.payload.web/system.slice/nginx.service", "", "web", "" },
	{ "/lxc.payload.web/system.slice/docker-" ID ".scope", "", SHORT, "" },
	{ "/lxc.payload/web/init.scope", "", "web", "" },
	{ "/lxc/101/ns/system.slice/cron.service", "", "101", "" },
	{ "/lxc", "", "", "" },
	{ "/lxc.monitor.web", "", "", "" },
	{ "/lxc.monitor/101", "", "", "" },
	{ "/system.slice/lxc.service", "lxc.service", "", "" },
	{ "/machine.slice/machine-my\\x2ddb\\x2d2.scope/payload/system.slice/cron.service", "", "my-db-2",
	  "" },
	{ "/machine.slice/machine-db.scope", "", "db", "" },
	{ "/machine.slice/machine-db.scope/supervisor", "machine-db.scope", "", "" },
	{ "/machine.slice/systemd-nspawn@db.service/payload/init.scope", "", "db", "" },
	{ "/machine.slice/systemd-nspawn@db.service/supervisor", "systemd-nspawn@db.service", "", "" },
	{ "/machine.slice/db.scope/payload", "", "db", "" },
	{ "/machine.slice/machine-qemu\\x2d1\\x2dvm.scope/libvirt/vcpu0", "machine-qemu\\x2d1\\x2dvm.scope",
	  "", "" },
	{ "/nomad.slice/" POD ".redis.scope", "", "0a1b2c3d.redis", "" },
	{ "/nomad.slice/share.slice/" POD ".web.v2.scope", "", "0a1b2c3d.web.v2", "" },
	{ "/nomad.slice/reserve.slice/docker-" ID ".scope", "", SHORT, "" },
	{ "/nomad/" POD ".redis", "", "0a1b2c3d.redis", "" },
	{ "/system.slice/nomad.service", "nomad.service", "", "" },
	{ "/podcast", "", "", "" },
};

TEST(paths_of_each_runtime)
{
	for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
		struct cgroup_name_text name;

		cgroup_name_parse(cases[i].path, &name);
		if (strcmp(name.unit, cases[i].unit) != 0 ||
		    strcmp(name.container_id, cases[i].container_id) != 0 ||
		    strcmp(name.pod_uid, cases[i].pod_uid) != 0)
			fail_msg("%s gave \"%s\", \"%s\", \"%s\"", cases[i].path, name.unit,
				 name.container_id, name.pod_uid);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(paths_of_each_runtime) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
