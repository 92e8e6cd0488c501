//! The images that the cluster holds. It can pull others only from its own registry.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::node::Node;
use crate::image::{self, Files, Image, Layer};
use crate::install;
use crate::workspace::{self, Run};

/// Also pushed to the node's registry, as a base for tests that build a gateway.
const GATEWAY: &str = "docker.io/aibrix/gateway-plugins:v0.6.0";
/// The harness knows a GPU exporter by the name of its image.
const GPU_EXPORTERS: [&str; 2] = ["brixbench.local/dcgm-exporter:dev", "brixbench.local/device-metrics-exporter:dev"];

pub struct Images {
    ctr: PathBuf,
    busybox: Layer,
    client: Layer,
    stand_ins: Layer,
}

impl Images {
    /// `client` is a static build of the native client.
    pub fn build(client: &Path) -> Result<Self> {
        let runtime = install::runtime()?;
        Ok(Self {
            ctr: runtime.join("usr/bin/ctr"),
            busybox: busybox_layer(&runtime.join("bin/busybox"))?,
            client: image::client_layer(client)?,
            stand_ins: stand_ins_layer()?,
        })
    }

    fn all(&self) -> Vec<Image<'_>> {
        let Self { busybox, client, stand_ins, .. } = self;
        let image = |tags: &[_], layers, entrypoint, command| Image { tags: tags.into(), layers, entrypoint, command };
        let stand_in = |tags, entrypoint| image(tags, vec![busybox, client, stand_ins], entrypoint, &[][..]);
        let simulator = &["brixbench-client", "sim", "--host", "0.0.0.0"];
        vec![
            image(&["brixbench.local/pause:dev"], vec![busybox], &[][..], &["sleep", "2147483647"]),
            image(&["brixbench.local/busybox:dev", "docker.io/library/busybox:1.37.0"], vec![busybox], &[], &["sh"]),
            image(&GPU_EXPORTERS, vec![busybox], &[], &["sh"]),
            image(&["brixbench.local/sim:dev"], vec![busybox, client], simulator, &["--port", "8000"]),
            image::client_image(image::CLIENT_TAG, client),
            // Under the names that the bundled scenarios use, so that those run unchanged.
            stand_in(
                &[
                    "docker.io/vllm/vllm-openai:v0.31.0",
                    "nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.6.1",
                    "docker.io/lmsysorg/sglang:v0.5.19",
                ],
                &["vllm", "serve"],
            ),
            stand_in(
                &[
                    "brixbench.local/stand-in:dev",
                    "nvcr.io/nvidia/ai-dynamo/kubernetes-operator:1.2.1",
                    "nvcr.io/nvidia/ai-dynamo/kubernetes-operator:1.6.1",
                ],
                &["stand-in"],
            ),
            stand_in(
                &["docker.io/aibrix/gateway-plugins:v0.5.0", GATEWAY],
                &["stand-in", "route", "--port=50052", "--by-model"],
            ),
        ]
    }

    /// Imports those that the node does not have yet.
    pub fn load(&self, node: &Node, folder: &Path) -> Result<()> {
        let (record, archive) = (folder.join("images"), folder.join("image.tar"));
        let loaded = fs::read_to_string(&record).unwrap_or_default();
        let images = self.all();
        for image in images.iter().filter(|image| !loaded.contains(&image.identity())) {
            fs::write(&archive, image.archive()?)?;
            self.ctr(node, "import").arg(&archive).read()?;
            fs::remove_file(&archive)?;
            if image.tags.contains(&GATEWAY) {
                let base = format!("{}:5000/aibrix/gateway-plugins:v0.6.0", node.address());
                self.ctr(node, "push").arg("--tlscacert").arg(folder.join("ca.crt")).args([&base, GATEWAY]).read()?;
            }
        }
        Ok(fs::write(record, images.iter().map(Image::identity).collect::<Vec<_>>().join("\n"))?)
    }

    /// Imports archives as `docker save` writes them. They replace stand-ins of the same names.
    pub fn import(&self, node: &Node, archives: &[PathBuf]) -> Result<()> {
        archives.iter().try_for_each(|archive| {
            eprintln!("loading {}", archive.display());
            self.ctr(node, "import").arg(archive).read().map(drop)
        })
    }

    fn ctr(&self, node: &Node, verb: &str) -> Command {
        let mut ctr = Command::new(&self.ctr);
        ctr.arg("--address").arg(node.containerd_socket()).args(["--namespace", "k8s.io", "images", verb]);
        ctr
    }
}

fn busybox_layer(busybox: &Path) -> Result<Layer> {
    let mut files = Files::default();
    files.copy("bin/busybox", 0o755, busybox)?;
    for applet in Command::new(busybox).arg("--list").read()?.lines().filter(|applet| *applet != "busybox") {
        files.link(&format!("bin/{applet}"), "busybox")?;
    }
    files.write("etc/passwd", 0o644, b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")?;
    files.finish()
}

/// A debug build with the libraries that it loads, which shares its dependencies' build with the tests.
fn stand_ins_layer() -> Result<Layer> {
    // `--examples` makes cargo resolve features as it does for tests.
    let build = ["build", "--workspace", "--examples", "--bin", "stand-in"];
    let program = workspace::build(&build, &[])?.executable("stand-in")?;
    let mut files = Files::default();
    files.copy("usr/bin/stand-in", 0o755, &program)?;
    for library in Command::new("ldd").arg(&program).read()?.split_whitespace().filter(|word| word.starts_with('/')) {
        files.copy(&library[1..], 0o755, Path::new(library))?;
    }
    for name in ["python3", "vllm"] {
        files.copy(&format!("usr/bin/{name}"), 0o755, &workspace::root().join("xtask/stand-ins/bin").join(name))?;
    }
    files.finish()
}
