import subprocess
import sys
import zipfile

from tests.airflow.conftest import ROOT

WHERE = "from hama_ops.stack.airflow import bundled; print(bundled('dags'), bundled('plugins'))"


def files_in(folder):
    return {f.relative_to(folder) for f in folder.rglob("*.*") if "__pycache__" not in f.parts}


def test_the_wheel_holds_what_hama_up_needs(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
    found = subprocess.check_output([sys.executable, "-c", WHERE], cwd=site, text=True).split()
    assert found == [str(site / "hama_ops/bundled" / name) for name in ("dags", "plugins")]
    for there, here in {
        "hama_ops/bundled/dags": "dags",
        "hama_ops/bundled/plugins": "plugins",
        "hama_ops/airflow/page/templates": "hama_ops/airflow/page/templates",
    }.items():
        assert files_in(site / there) == files_in(ROOT / here)
    [entries] = site.glob("*.dist-info/entry_points.txt")
    assert "hama_ops.airflow:provider_info" in entries.read_text()


def test_this_folder_does_not_shadow_airflow():
    """It has no __init__.py, so the real package wins even with tests/ first on the path."""
    find = "import importlib.util as u; print(u.find_spec('airflow').origin)"
    found = subprocess.check_output([sys.executable, "-c", find], cwd=ROOT / "tests", text=True)
    assert found.strip().endswith("site-packages/airflow/__init__.py")
