//! The images that the cluster holds. It can pull no other.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::node::Node;
use crate::image::{self, Files, Image, Layer};
use crate::workspace::{self, Run};

pub struct Images {
    ctr: PathBuf,
    busybox: Layer,
    client: Layer,
    scripts: Layer,
}

impl Images {
    pub fn build(runtime: &Path) -> Result<Self> {
        Ok(Self {
            ctr: runtime.join("usr/bin/ctr"),
            busybox: busybox_layer(&runtime.join("bin/busybox"))?,
            client: image::client_layer(&image::static_client()?)?,
            scripts: scripts_layer()?,
        })
    }

    fn all(&self) -> Vec<Image<'_>> {
        let image = |tag, layers, entrypoint, command| Image { tags: vec![tag], layers, entrypoint, command };
        let Self { busybox, client, scripts, .. } = self;
        let simulator = &["brixbench-client", "sim", "--host", "0.0.0.0"];
        vec![
            image("brixbench.local/pause:dev", vec![busybox], &[][..], &["sleep", "2147483647"][..]),
            image("brixbench.local/busybox:dev", vec![busybox], &[], &["sh"]),
            image("brixbench.local/sim:dev", vec![busybox, client], simulator, &["--port", "8000"]),
            image("docker.io/vllm/vllm-openai:v0.23.0", vec![busybox, client, scripts], &["vllm", "serve"], &[]),
            image::client_image(image::CLIENT_TAG, client),
        ]
    }

    /// Imports those that the node does not have yet.
    pub fn load(&self, node: &Node, folder: &Path) -> Result<()> {
        let (record, archive) = (folder.join("images"), folder.join("image.tar"));
        let loaded = fs::read_to_string(&record).unwrap_or_default();
        let images = self.all();
        for image in images.iter().filter(|image| !loaded.contains(&image.identity())) {
            eprintln!("loading {}", image.tags.join(", "));
            fs::write(&archive, image.archive()?)?;
            let mut ctr = Command::new(&self.ctr);
            ctr.arg("--address").arg(node.containerd_socket()).args(["--namespace", "k8s.io", "images", "import"]);
            ctr.arg(&archive).read()?;
            fs::remove_file(&archive)?;
        }
        Ok(fs::write(record, images.iter().map(Image::identity).collect::<Vec<_>>().join("\n"))?)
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

fn scripts_layer() -> Result<Layer> {
    let mut files = Files::default();
    for name in ["python3", "vllm"] {
        files.copy(&format!("usr/bin/{name}"), 0o755, &workspace::root().join("xtask/stand-ins/bin").join(name))?;
    }
    files.finish()
}
